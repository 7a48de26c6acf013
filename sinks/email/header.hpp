#pragma once

#include <string>
#include <string_view>
#include <vector>

// Addresses and header text, written so that a value can add neither a recipient nor a header.
namespace rowcall::email {

struct Mailbox {
  std::string name;
  std::string address;

  // Takes "kim@example.com" and "Kim <kim@example.com>", where the name may hold anything. Throws Error.
  static Mailbox parse(std::string_view text);
  // Takes any number, with commas between them. Throws Error.
  static std::vector<Mailbox> parse_list(std::string_view text);
};

// These give "Name: value", folded and in ASCII, except for an address that is not.
std::string address_header(std::string_view name, const std::vector<Mailbox>& mailboxes);
std::string text_header(std::string_view name, std::string_view text);
std::string attachment_header(std::string_view filename);

}  // namespace rowcall::email
