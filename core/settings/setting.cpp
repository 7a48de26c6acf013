#include "core/settings/setting.hpp"

#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "core/error.hpp"
#include "core/settings/text_file.hpp"

namespace rowcall {
namespace {

constexpr std::size_t largest_file = 16'000'000;
constexpr int deepest_nesting = 64;
constexpr int most_dots_in_line = 2000;

template <typename Value>
std::string written(const Value& value) {
  std::ostringstream text;
  text << value;
  return text.str();
}

struct Converter {
  const std::string& file;
  Problems& problems;

  Json scalar(const toml::node& node, const Setting& setting) const {
    if (const auto* text = node.as_string()) return text->get();
    if (const auto* integer = node.as_integer()) return integer->get();
    if (const auto* flag = node.as_boolean()) return flag->get();
    if (const auto* day = node.as_date()) return written(day->get());
    if (const auto* time = node.as_time()) return written(time->get());
    if (const auto* moment = node.as_date_time()) return written(moment->get());
    const double number = node.as_floating_point()->get();
    if (std::isfinite(number)) return number;
    problems.error(setting.place, setting.key + " must be a finite number");
    return 0;
  }

  Setting convert(const toml::node& node, std::string_view key, int depth) const {
    Setting setting;
    setting.key = key;
    setting.place = {file, static_cast<int>(node.source().begin.line)};
    if (depth > deepest_nesting) {
      problems.error(setting.place, fmt::format("values are nested more than {} deep", deepest_nesting));
    } else if (const auto* table = node.as_table()) {
      setting.type = Setting::Type::table;
      // toml++ keeps members sorted by name.
      std::vector<std::pair<const toml::key*, const toml::node*>> members;
      for (const auto& [name, member] : *table) members.emplace_back(&name, &member);
      std::sort(members.begin(), members.end(), [](const auto& left, const auto& right) {
        return left.first->source().begin < right.first->source().begin;
      });
      for (const auto& [name, member] : members) {
        setting.children.push_back(convert(*member, name->str(), depth + 1));
      }
    } else if (const auto* array = node.as_array()) {
      setting.type = Setting::Type::array;
      for (const auto& item : *array) setting.children.push_back(convert(item, key, depth + 1));
    } else {
      setting.scalar = scalar(node, setting);
    }
    return setting;
  }
};

bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != text.npos;
}

// toml++ quotes the text that it stumbled on, which may be part of a password.
std::string without_input(std::string_view description) {
  constexpr std::string_view opening = "Error while parsing ";
  if (const auto colon = description.find(": ");
      description.starts_with(opening) && colon != description.npos) {
    description.remove_prefix(colon + 2);
  }
  description = description.substr(0, description.find(", saw "));
  const auto first = description.find('\'');
  const bool quotes_syntax_or_key = description.starts_with("expected") || description.starts_with("cannot ");
  if (first == description.npos || quotes_syntax_or_key) return std::string(description);
  return fmt::format("{}'...'{}", description.substr(0, first),
                     description.substr(description.rfind('\'') + 1));
}

std::string hint_for(std::string_view description) {
  if (mentions(description, "utf-8")) return "save the file as UTF-8";
  if (mentions(description, "after '\\r'")) return "save the file with LF or CRLF line ends";
  if (mentions(description, "space or tab"))
    return "that is an unusual space, such as a no-break one; type it again";
  if (mentions(description, "expected keys")) return "a line is key = value, a [header] or a # comment";
  if (mentions(description, "nested value depth")) return "";
  if (mentions(description, "redefine")) return "each key and each [table] may be written only once";
  if (mentions(description, "escape sequence") || mentions(description, "unicode scalar")) {
    return "write a backslash twice, or put the text in 'single quotes'";
  }
  if (mentions(description, "parsing inline table")) return "write { key = value, ... } on one line";
  if (mentions(description, "parsing string"))
    return R"(close the quotes; text of several lines goes between """)";
  if (mentions(description, "parsing key") && !mentions(description, "whitespace"))
    return "write key = value";
  if (mentions(description, "parsing table header")) return "write a header as [jobs.NAME]";
  return R"(text and durations go in straight quotes, as in interval = "5s")";
}

// toml++ bounds the nesting of brackets, but a key like a.a.a... can overflow its stack.
std::optional<int> line_with_endless_key(std::string_view text) {
  int line = 1;
  int dots = 0;
  for (const char letter : text) {
    if (letter == '.' && ++dots > most_dots_in_line) return line;
    if (letter != '\n') continue;
    ++line;
    dots = 0;
  }
  return std::nullopt;
}

}  // namespace

const Setting* Setting::find(std::string_view name) const {
  if (type != Type::table) return nullptr;
  const auto found = std::ranges::find(children, name, &Setting::key);
  return found != children.end() ? &*found : nullptr;
}

std::span<const Setting> Setting::items() const {
  return type == Type::array ? std::span(children) : std::span(this, 1);
}

const Place& Setting::place_of(std::string_view name) const {
  const Setting* member = find(name);
  return member != nullptr ? member->place : place;
}

Json Setting::to_json() const {
  if (type == Type::scalar) return scalar;
  if (type == Type::array) {
    Json::Array values;
    values.reserve(children.size());
    for (const auto& child : children) values.push_back(child.to_json());
    return values;
  }
  Json::Object members;
  for (const auto& child : children) members.emplace_back(child.key, child.to_json());
  return members;
}

std::optional<Setting> parse_toml(std::string_view text, const std::string& file, Problems& problems) {
  if (const auto line = line_with_endless_key(text)) {
    problems.error({file, *line}, fmt::format("a line may hold at most {} dots", most_dots_in_line),
                   "break it into several");
    return std::nullopt;
  }
  try {
    return Converter{file, problems}.convert(toml::parse(text), "", 0);
  } catch (const toml::parse_error& failure) {
    const auto& position = failure.source().begin;
    problems.error(
        {file, static_cast<int>(position.line)},
        fmt::format("not valid TOML at column {}: {}", position.column, without_input(failure.description())),
        hint_for(failure.description()));
    return std::nullopt;
  }
}

std::optional<Setting> read_toml(const std::filesystem::path& file, Problems& problems) {
  try {
    return parse_toml(read_text_file(file, largest_file), file.string(), problems);
  } catch (const Error& failure) {
    problems.error({}, failure.what(), failure.hint());
    return std::nullopt;
  }
}

}  // namespace rowcall
