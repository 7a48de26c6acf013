#include <simdjson.h>

#include <algorithm>
#include <unordered_map>

#include "core/error.hpp"
#include "core/event/json.hpp"
#include "core/event/json_text.hpp"

namespace rowcall {
namespace {

namespace ondemand = simdjson::ondemand;

[[noreturn]] void refuse(std::string_view reason) {
  throw Error("not valid JSON: " + std::string(reason));
}

template <typename Result>
auto checked(Result&& result) {
  if (result.error() != simdjson::SUCCESS) refuse(simdjson::error_message(result.error()));
  return std::forward<Result>(result).value_unsafe();
}

// One text being parsed. Each thread keeps its buffers, unless a large text made them grow.
class JsonReader {
 public:
  explicit JsonReader(std::size_t size) : buffers_(size < reuse_below ? reused() : own_.emplace()) {}

  Json whole(std::string_view text) {
    // In brackets, a scalar at the top is read like any other.
    buffers_.text.assign(1, '[').append(text).append(1, ']');
    auto document = open();
    std::optional<Json> result;
    for (auto item : checked(document.get_array())) {
      if (result) refuse("there is more than one value");
      result = read(checked(item), 0);
    }
    if (!result) refuse("it is empty");
    if (document.current_location().error() == simdjson::SUCCESS) refuse("there is text after the value");
    return *result;
  }

  std::optional<Json> member(std::string_view text, std::string_view name) {
    buffers_.text.assign(text);
    auto document = open();
    for (auto entry : checked(document.get_object())) {
      auto field = checked(entry);
      if (read_string(field.key().raw()) == name) return read(field.value(), 1);
    }
    return std::nullopt;
  }

 private:
  struct Buffers {
    ondemand::parser parser;
    std::string text;
    std::string unescaped;
  };
  static constexpr std::size_t reuse_below = 64 * 1024;

  static Buffers& reused() {
    thread_local Buffers buffers;
    return buffers;
  }

  ondemand::document open() {
    const std::size_t size = buffers_.text.size();
    buffers_.text.append(simdjson::SIMDJSON_PADDING, ' ');
    return checked(buffers_.parser.iterate(buffers_.text.data(), size, buffers_.text.size()));
  }

  // Valid until the next call. simdjson's own unescaping refuses half a surrogate pair, which PostgreSQL
  // keeps.
  std::string_view read_string(const char* after_quote) {
    const auto plain_length = [](const char* start) {
      std::size_t length = 0;
      while (start[length] != '"' && start[length] != '\\') ++length;
      return length;
    };
    std::string_view rest = std::string_view(buffers_.text).substr(after_quote - buffers_.text.data());
    std::size_t length = plain_length(rest.data());
    if (rest[length] == '"') return rest.substr(0, length);
    buffers_.unescaped.clear();
    for (; rest[length] != '"'; length = plain_length(rest.data())) {
      buffers_.unescaped.append(rest, 0, length);
      rest.remove_prefix(length + 1);
      if (!take_json_escape(rest, buffers_.unescaped)) refuse("a string has an unknown escape");
    }
    return buffers_.unescaped.append(rest, 0, length);
  }

  Json read(ondemand::value value, int depth) {
    std::string_view token = value.raw_json_token();
    if (token.starts_with('"')) return std::string(read_string(checked(value.get_raw_json_string()).raw()));
    if (token.starts_with('[') || token.starts_with('{')) {
      if (depth >= Json::max_depth) {
        throw Error("JSON is nested deeper than " + std::to_string(Json::max_depth) + " levels");
      }
      if (token.starts_with('{')) return read_object(checked(value.get_object()), depth + 1);
      Json::Array items;
      for (auto item : checked(value.get_array())) items.push_back(read(checked(item), depth + 1));
      return items;
    }
    token = token.substr(0, token.find_last_not_of(" \t\r\n") + 1);
    if (token == "null") return {};
    if (token == "true" || token == "false") return token == "true";
    if (token.empty() || json_number_length(token) != token.size())
      refuse("a value is missing or misspelled");
    return Json::number(token);
  }

  // As in jsonb, the last of several members with one name counts.
  Json read_object(ondemand::object object, int depth) {
    constexpr std::size_t searched_in_order = 32;
    Json::Object members;
    members.reserve(8);
    std::unordered_map<std::string, std::size_t> later_places;
    for (auto entry : object) {
      auto field = checked(entry);
      std::string name(read_string(field.key().raw()));
      const std::size_t first = std::min(members.size(), searched_in_order);
      std::size_t place = 0;
      while (place < first && members[place].first != name) ++place;
      if (place == searched_in_order) place = later_places.try_emplace(name, members.size()).first->second;
      if (place == members.size()) members.emplace_back(std::move(name), Json());
      members[place].second = read(field.value(), depth);
    }
    return members;
  }

  std::optional<Buffers> own_;
  Buffers& buffers_;
};

}  // namespace

Json Json::parse(std::string_view text) {
  return JsonReader(text.size()).whole(text);
}

std::optional<Json> Json::try_parse(std::string_view text) try { return parse(text); } catch (const Error&) {
  return std::nullopt;
}

// It is here since only this file includes simdjson.
bool is_utf8(std::string_view text) {
  return simdjson::validate_utf8(text);
}

std::optional<Json> Json::parse_member(std::string_view text, std::string_view name) {
  return JsonReader(text.size()).member(text, name);
}

}  // namespace rowcall
