#include "sinks/named_values.hpp"

#include <utility>

#include "sinks/batch.hpp"

namespace rowcall {
namespace {

std::optional<NamedValue> read_named_value(const SinkInput& input, const Setting& entry) {
  if (entry.type == Setting::Type::table) {
    return NamedValue{entry.key, std::nullopt, input.section.secret(entry).value_or(Secret::withheld())};
  }
  auto text = input.section.text_template(entry);
  if (!text) return std::nullopt;
  if (text->holes().empty()) return NamedValue{entry.key, std::nullopt, Secret(text->literals()[0], false)};
  refuse_template_in_batch(input, entry, *text);
  return NamedValue{entry.key, std::move(text)};
}

}  // namespace

std::vector<NamedValue> read_named_values(const SinkInput& input, std::string_view key,
                                          const std::function<void(const NamedValue&)>& validate) {
  std::vector<NamedValue> values;
  const Setting* table = input.section.get(key);
  if (table == nullptr || !input.section.nested(*table)) return values;
  for (const Setting& entry : table->children) {
    const auto value = read_named_value(input, entry);
    if (!value) continue;
    input.section.attempt(entry, [&] {
      validate(*value);
      return values.emplace_back(*value);
    });
  }
  return values;
}

}  // namespace rowcall
