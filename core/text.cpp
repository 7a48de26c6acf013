#include "core/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

namespace rowcall {
namespace {

// Edits that turn one name into the other; swapping two neighbours counts as one.
std::size_t edit_distance(const std::string& from, const std::string& to) {
  std::vector<std::vector<std::size_t>> cost(from.size() + 1, std::vector<std::size_t>(to.size() + 1));
  for (std::size_t i = 0; i <= from.size(); ++i) {
    for (std::size_t j = 0; j <= to.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      const std::size_t replace = cost[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, replace});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[from.size()][to.size()];
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

std::optional<std::string> take_quoted(std::string_view& text) {
  std::string inside;
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (text[at] == text[0] && (++at == text.size() || text[at] != text[0])) {
      text.remove_prefix(at);
      return inside;
    }
    inside += text[at];
  }
  return std::nullopt;
}

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(mark) ? mark.size() : 0);
}

std::string joined_lines(std::string_view text) {
  std::string line;
  while (!(text = trimmed(text)).empty()) line.append(line.empty() ? "" : " ").append(take_until(text, "\n"));
  return line;
}

std::string count_of(std::int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", number, noun, number == 1 ? "" : "s");
}

std::string folded(std::string_view name) {
  std::string text(name);
  for (char& letter : text) {
    letter = letter == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return text;
}

std::string quoted_list(const std::vector<std::string>& names, std::string_view last_joint) {
  std::string text;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (i > 0) text += i + 1 < names.size() ? ", " : " " + std::string(last_joint) + " ";
    text += '"' + names[i] + '"';
  }
  return text;
}

std::optional<std::size_t> nearest_name(std::string_view name, const std::vector<std::string>& known) {
  constexpr std::size_t longest_name = 200;
  if (name.size() > longest_name) return std::nullopt;
  const std::string wanted = folded(name);
  std::optional<std::size_t> nearest;
  std::size_t least = 0;
  for (std::size_t place = 0; place < known.size(); ++place) {
    const std::string other = folded(known[place]);
    const std::size_t distance = edit_distance(wanted, other);
    const std::size_t shorter = std::min(wanted.size(), other.size());
    const bool extends = shorter >= 4 && (other.starts_with(wanted) || wanted.starts_with(other));
    const bool close = distance <= (std::max(wanted.size(), other.size()) + 1) / 3;
    if ((close || extends) && (!nearest || distance < least)) {
      nearest = place;
      least = distance;
    }
  }
  return nearest;
}

std::string did_you_mean(std::string_view name, const std::vector<std::string>& known) {
  const auto nearest = nearest_name(name, known);
  return nearest ? "did you mean \"" + known[*nearest] + "\"?" : std::string();
}

}  // namespace rowcall
