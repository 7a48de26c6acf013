#include "agent/state/row_mask.hpp"

#include <algorithm>
#include <cctype>

#include "core/event/json_text.hpp"
#include "core/event/key_text.hpp"

namespace rowcall::state {
namespace {

// Finds quoted values in some words, and overwrites them with NULs, which no JSON text holds.
class QuotedValues {
 public:
  QuotedValues(std::string_view words, std::string key) : words_(words), key_(std::move(key)) {}

  void blank_those_of(std::string_view json) {
    while (!json.empty()) {
      if (json.front() == '"') {
        blank_string(json);
        continue;
      }
      const std::size_t digits = json_number_length(json);
      blank(json.substr(0, digits));
      json.remove_prefix(std::max<std::size_t>(digits, 1));
    }
  }

  std::string masked() const {
    std::string text;
    for (std::size_t at = 0; at < words_.size(); ++at) {
      if (words_[at] != '\0') {
        text += words_[at];
      } else if (at == 0 || words_[at - 1] != '\0') {
        text += "[row data]";
      }
    }
    return text;
  }

 private:
  static constexpr std::size_t shortest_value = 4;
  static constexpr std::size_t shortest_part = 12;

  // Takes the string from the front. It is looked for in the pieces between its escapes, so that it is found
  // however the receiver spells those.
  void blank_string(std::string_view& json) {
    std::size_t end = 1;
    while (end < json.size() && json[end] != '"') end += json[end] == '\\' ? 2 : 1;
    std::string_view text = json.substr(1, end - 1);
    json.remove_prefix(std::min(end + 1, json.size()));
    const bool is_name = json.starts_with(':');
    while (!is_name && !text.empty()) {
      const std::size_t escape = std::min(text.find('\\'), text.size());
      blank(text.substr(0, escape));
      const std::size_t escape_length = text.substr(escape).starts_with("\\u") ? 6 : 2;
      text.remove_prefix(std::min(escape + escape_length, text.size()));
    }
  }

  void blank(std::string_view value) {
    if (value.size() < shortest_value || key_.find(value) != std::string::npos) return;
    if (value.size() >= shortest_part) return blank_parts(value);
    const auto is_in_word = [&](std::size_t at) {
      return at < words_.size() && std::isalnum(static_cast<unsigned char>(words_[at])) != 0;
    };
    for (std::size_t at = words_.find(value); at != std::string::npos; at = words_.find(value, at + 1)) {
      if ((at == 0 || !is_in_word(at - 1)) && !is_in_word(at + value.size()))
        words_.replace(at, value.size(), value.size(), '\0');
    }
  }

  // A long value may be quoted in part. Each of its blocks that is found is extended both ways.
  void blank_parts(std::string_view value) {
    constexpr std::size_t block = 8;
    for (std::size_t from = 0; from + block <= value.size(); from += block) {
      const std::string_view seed = value.substr(from, block);
      for (std::size_t at = words_.find(seed); at != std::string::npos; at = words_.find(seed, at + 1)) {
        std::size_t before = 0;
        while (before < std::min(at, from) && words_[at - before - 1] == value[from - before - 1]) ++before;
        std::size_t after = block;
        const std::size_t most_after = std::min(words_.size() - at, value.size() - from);
        while (after < most_after && words_[at + after] == value[from + after]) ++after;
        if (before + after >= shortest_part)
          words_.replace(at - before, before + after, before + after, '\0');
      }
    }
  }

  std::string words_;
  const std::string key_;
};

}  // namespace

std::string mask_row_values(std::string_view words, const Event& event) {
  if (words.empty()) return {};
  QuotedValues values(words, key_in_text(event.row, event.origin->key));
  for (const std::string* json : {&event.row, &event.old_row, &event.related}) values.blank_those_of(*json);
  return values.masked();
}

}  // namespace rowcall::state
