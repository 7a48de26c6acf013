#include "sinks/email/header.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "core/base64.hpp"
#include "core/error.hpp"
#include "core/percent.hpp"
#include "core/text.hpp"
#include "sinks/excerpt.hpp"

namespace rowcall::email {
namespace {

constexpr std::size_t longest_address = 254;
constexpr std::size_t longest_plain_text = 900;  // A line of mail ends at 998 bytes.
constexpr std::size_t bytes_per_word = 39;       // Keeps an encoded line within 76 characters.

bool made_of(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](unsigned char c) {
    return c >= 0x80 || std::isalnum(c) != 0 || punctuation.find(char(c)) != punctuation.npos;
  });
}

bool is_address(std::string_view text) {
  const std::size_t at = text.find('@');
  return at != text.npos && text.size() <= longest_address &&
         made_of(text.substr(0, at), ".!#$%&'*+-/=?^_`{|}~") && made_of(text.substr(at + 1), ".-_");
}

std::string unquoted(std::string_view name) {
  if (name.size() < 2 || name.front() != '"' || name.back() != '"') return std::string(name);
  std::string text;
  for (std::size_t at = 1; at + 1 < name.size(); ++at) text += name[name[at] == '\\' ? ++at : at];
  return text;
}

std::string without_controls(std::string_view text) {
  std::string line(text);
  std::ranges::replace_if(
      line, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return line;
}

// Text that looks like an encoded word must be encoded itself, or the reader would decode it.
bool is_plain(std::string_view text) {
  return text.size() <= longest_plain_text && text.find("=?") == text.npos &&
         std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

// RFC 2047, which lets no word end inside a character.
std::string encoded_words(std::string_view text) {
  std::string words;
  while (!text.empty()) {
    std::size_t size = std::min(text.size(), bytes_per_word);
    while (size > 1 && size < text.size() && (text[size] & 0xc0) == 0x80) --size;
    words += fmt::format("{}=?UTF-8?B?{}?=", words.empty() ? "" : "\r\n ", base64(text.substr(0, size)));
    text.remove_prefix(size);
  }
  return words;
}

std::string quoted_string(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    result += c;
  }
  return result + '"';
}

}  // namespace

Mailbox Mailbox::parse(std::string_view text) {
  text = trimmed(text);
  Mailbox mailbox{{}, std::string(text)};
  if (const std::size_t opening = text.rfind('<'); opening != text.npos && text.ends_with('>')) {
    mailbox.name = without_controls(unquoted(trimmed(text.substr(0, opening))));
    mailbox.address = trimmed(text.substr(opening + 1, text.size() - opening - 2));
  }
  if (!is_address(mailbox.address)) {
    throw Error(Reason("a sender or a recipient", OutsideWords('"' + excerpt(text).reveal() + '"')) +
                " is not an email address");
  }
  return mailbox;
}

std::vector<Mailbox> Mailbox::parse_list(std::string_view text) {
  std::vector<Mailbox> mailboxes;
  std::size_t start = 0;
  const auto add_until = [&](std::size_t end) {
    const std::string_view item = trimmed(text.substr(start, end - start));
    if (!item.empty()) mailboxes.push_back(parse(item));
    start = end + 1;
  };
  bool in_quotes = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\\' && in_quotes) {
      ++at;
    } else if (text[at] == '"') {
      in_quotes = !in_quotes;
    } else if ((text[at] == ',' || text[at] == ';') && !in_quotes) {
      add_until(at);
    }
  }
  add_until(text.size());
  return mailboxes;
}

std::string address_header(std::string_view name, const std::vector<Mailbox>& mailboxes) {
  std::string header = fmt::format("{}: ", name);
  for (const Mailbox& mailbox : mailboxes) {
    if (&mailbox != &mailboxes.front()) header += ",\r\n ";
    if (mailbox.name.empty()) {
      header += mailbox.address;
    } else {
      const std::string in_quotes = quoted_string(mailbox.name);
      const bool plain = is_plain(in_quotes + mailbox.address);
      header += fmt::format("{} <{}>", plain ? in_quotes : encoded_words(mailbox.name), mailbox.address);
    }
  }
  return header;
}

std::string text_header(std::string_view name, std::string_view text) {
  const std::string line = without_controls(trimmed(text));
  return fmt::format("{}: {}", name, is_plain(line) ? line : encoded_words(line));
}

std::string attachment_header(std::string_view filename) {
  const std::string name = without_controls(filename);
  std::string header = "Content-Disposition: attachment;\r\n filename";
  if (is_plain(name)) return header + "=" + quoted_string(name);
  append_percent_encoded(header += "*=UTF-8''", name);
  return header;
}

}  // namespace rowcall::email
