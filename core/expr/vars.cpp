#include "core/expr/vars.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

// Empty unless the hole is just one var.
std::string_view var_in(std::string_view hole) {
  constexpr std::string_view prefix = "$Vars.";
  hole = trimmed(hole);
  if (!hole.starts_with(prefix)) return {};
  hole.remove_prefix(prefix.size());
  return is_var_name(hole) ? hole : std::string_view();
}

}  // namespace

bool is_var_name(std::string_view name) {
  const auto fits = [](unsigned char letter) { return letter == '_' || std::isalnum(letter) != 0; };
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
         std::ranges::all_of(name, fits);
}

const Json& Vars::at(const std::string& name) const {
  if (const Json* value = values_.find(name)) return *value;
  std::vector<std::string> known;
  for (const auto& member : values_.members()) known.push_back(member.first);
  const std::string nearest = did_you_mean(name, known);
  throw Error(fmt::format("there is no $Vars.{}", name),
              nearest.empty() ? "define it under [vars]" : nearest);
}

Vars::Filled Vars::fill_in(std::string_view text) const {
  Filled filled;
  for (std::size_t end = 0; (end = text.find("}}")) != text.npos; text.remove_prefix(end + 2)) {
    const std::size_t start = text.rfind("{{", end);
    const std::string name(start != text.npos ? var_in(text.substr(start + 2, end - start - 2)) : "");
    if (name.empty()) {
      filled.text += text.substr(0, end + 2);
      continue;
    }
    const Json& value = at(name);
    if (value.type() == Json::Type::array) {
      // A list keeps its type, as for recipients.
      filled.text += text.substr(0, end + 2);
      continue;
    }
    if (value.text().find("{{") != std::string::npos)
      throw Error(fmt::format("$Vars.{} holds {{{{, which would start a template here", name));
    filled.text.append(text.substr(0, start)).append(value.is_null() ? name : value.text());
    filled.is_whole = filled.is_whole && !value.is_null();
  }
  filled.text += text;
  return filled;
}

}  // namespace rowcall
