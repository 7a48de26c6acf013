#include "core/letter_case.hpp"

#include <algorithm>
#include <clocale>
#include <cwctype>

#include "core/error.hpp"
#include "core/event/json_text.hpp"

namespace rowcall {

std::string in_case(LetterCase wanted, std::string_view text) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (unicode == nullptr) throw Error("changing case needs the C.UTF-8 locale, which this system lacks");
  const bool upper = wanted == LetterCase::upper;
  std::string result;
  while (!text.empty()) {
    const std::size_t size = std::max<std::size_t>(utf8_length(text), 1);
    char32_t character = static_cast<unsigned char>(text[0]) & (size == 1 ? 0xFF : 0x7F >> size);
    for (const char byte : text.substr(1, size - 1)) character = character << 6 | (byte & 0x3F);
    text.remove_prefix(size);
    if (upper && character == U'ß') {
      result += "SS";
    } else {
      append_utf8(result, upper ? towupper_l(character, unicode) : towlower_l(character, unicode));
    }
  }
  return result;
}

}  // namespace rowcall
