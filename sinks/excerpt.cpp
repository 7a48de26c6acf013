#include "sinks/excerpt.hpp"

#include <cwchar>

#include "core/event/json_text.hpp"
#include "core/settings/secret.hpp"

namespace rowcall {
namespace {

constexpr std::size_t longest_excerpt = 400;

std::string short_line(std::string_view output, Keep keep) {
  std::string line;
  for (const char byte : redact(output, WhoseWords::outside)) {
    if (static_cast<unsigned char>(byte) > ' ' && byte != 0x7f) {
      line += byte;
    } else if (!line.empty() && line.back() != ' ') {
      line += ' ';
    }
  }
  if (line.ends_with(' ')) line.pop_back();
  if (line.size() <= longest_excerpt) return as_utf8(line, "");
  if (keep == Keep::start) return as_utf8(line.substr(0, longest_excerpt), "") + "...";
  return "..." + as_utf8(line.substr(line.size() - longest_excerpt), "");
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
