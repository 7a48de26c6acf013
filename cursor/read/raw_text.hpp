#pragma once

#include <string>
#include <string_view>

// The text of a SQL_ASCII database, which may hold any bytes.
namespace rowcall {

// Gives UTF-8 from which unescape_bytes() restores the text, so that a position can be saved as JSON.
// UTF-8 stays as it is, apart from the noncharacter U+FDD0, which marks each escaped byte.
std::string escape_bytes(std::string_view raw);
std::string unescape_bytes(std::string_view escaped);

// Writes each byte that is not UTF-8 as in `\xe9`, for people to read.
std::string show_bytes(std::string_view raw);

}  // namespace rowcall
