#pragma once

#include <fmt/core.h>

#include <string_view>
#include <vector>

#include "core/settings/section.hpp"

namespace rowcall {

// The numbers that a key lists, or else its default. `kind` names them in an error, as in "exit codes".
inline std::vector<long> read_codes(Section& section, std::string_view key, std::string_view kind) {
  const Setting* written = section.get_or_default(key);
  if (written == nullptr) return {};
  const SettingForm& form = section.form_of(key, SettingForm::Kind::integer);
  std::vector<long> codes;
  for (const Setting& item : written->items()) {
    const long code = item.scalar.as_int().value_or(0);
    if (code >= form.least && code <= form.most) {
      codes.push_back(code);
      continue;
    }
    section.error(
        item, fmt::format("{} must be a list of {}, each from {} to {}", key, kind, form.least, form.most),
        item.is_string() ? "write each as a number, without quotes" : "");
  }
  return codes;
}

}  // namespace rowcall
