#include "sinks/excerpt.hpp"

#include <cwchar>
#include <locale>

#include "core/settings/secret.hpp"

namespace rowcall {
namespace {

constexpr std::size_t longest_excerpt = 400;

std::string without_bad_utf8(std::u8string_view bytes) {
  const auto& utf8 = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  std::string text;
  while (!bytes.empty()) {
    std::mbstate_t state{};
    const int good = utf8.length(state, bytes.begin(), bytes.end(), bytes.size());
    text.append(bytes.begin(), bytes.begin() + good);
    bytes.remove_prefix(good > 0 ? good : 1);
  }
  return text;
}

std::string short_line(std::string_view output, Keep keep) {
  std::u8string line;
  for (const char8_t byte : redact(output)) {
    if (byte > ' ' && byte != 0x7f) {
      line += byte;
    } else if (!line.empty() && line.back() != ' ') {
      line += ' ';
    }
  }
  if (line.ends_with(' ')) line.pop_back();
  if (line.size() <= longest_excerpt) return without_bad_utf8(line);
  if (keep == Keep::start) return without_bad_utf8(line.substr(0, longest_excerpt)) + "...";
  return "..." + without_bad_utf8(line.substr(line.size() - longest_excerpt));
}

}  // namespace

OutsideWords excerpt(std::string_view output, Keep keep) {
  return OutsideWords(short_line(output, keep));
}

Reason with_excerpt(Reason reason, std::string_view output, Keep keep) {
  const std::string words = short_line(output, keep);
  if (!words.empty()) reason.in_full = OutsideWords(reason.reveal() + ": " + words);
  return reason;
}

void mask(std::string& text, std::string_view secret) {
  if (secret.empty()) return;
  for (const std::string& form : spellings_of(secret)) {
    for (auto at = text.find(form); at != text.npos; at = text.find(form, at + secret_mask.size()))
      text.replace(at, form.size(), secret_mask);
  }
}

}  // namespace rowcall
