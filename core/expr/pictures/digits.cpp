#include "core/expr/pictures/digits.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/event/json_text.hpp"
#include "core/expr/pictures/characters.hpp"

namespace rowcall::pictures {

std::u32string read_picture(std::string_view text) {
  constexpr std::size_t most_bytes_per_character = 4;
  std::u32string picture = characters_of(text.substr(0, (longest_picture + 1) * most_bytes_per_character));
  if (picture.size() > longest_picture)
    throw Error(fmt::format("the picture has more than {} characters", longest_picture));
  return picture;
}

bool DigitStyle::repeats() const {
  if (separators.empty() || separators.begin()->first == 0) return false;
  std::size_t count = 0;
  return std::ranges::all_of(separators, [&](const auto& separator) {
    const auto& first = *separators.begin();
    return separator.first == ++count * first.first && separator.second == first.second;
  });
}

std::string DigitStyle::write(std::string_view digits, Side side) const {
  const std::size_t period = side == Side::integer && repeats() ? separators.begin()->first : 0;
  std::string text;
  for (std::size_t at = 0; at < digits.size(); ++at) {
    std::size_t place = side == Side::integer ? digits.size() - at : at;
    if (period != 0 && place % period == 0) place = period;
    if (const auto found = separators.find(place); at > 0 && found != separators.end())
      append_utf8(text, found->second);
    append_utf8(text, zero + (digits[at] - '0'));
  }
  return text;
}

std::string padded(std::string digits, std::size_t least) {
  digits.insert(0, least - std::min(least, digits.size()), '0');
  return digits;
}

}  // namespace rowcall::pictures
