#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rowcall::lua {

// A script's text without its comments and spaces. Lua's own parser is closed to callers, so whatever must be
// known of a script before it runs is read from here. Text that does not compile gives tokens of no use.
class Tokens {
 public:
  // `name = value` or `[key] = value` in a table constructor. All are places among the tokens.
  struct Field {
    std::optional<std::string> name;  // Nothing for a key that is computed.
    std::size_t first = 0;            // Of the value,
    std::size_t last = 0;             // inclusive.
  };

  // The tokens are views of the source.
  explicit Tokens(std::string_view source);

  std::size_t size() const { return texts_.size(); }
  // Empty for a place before the first or after the last.
  std::string_view operator[](std::size_t at) const { return at < size() ? texts_[at] : std::string_view(); }
  // Keywords count as names.
  bool is_name(std::size_t at) const;
  bool is_string(std::size_t at) const;
  // Whether it names a variable, and no member of a table.
  bool is_variable(std::size_t at) const;
  // What a short string says, unless it has an escape other than that of a quote or a backslash.
  std::optional<std::string> string_at(std::size_t at) const;
  // Where the bracket or block that opens here closes. For any other token, that is its own place.
  std::size_t end_of(std::size_t at) const { return ends_[at]; }
  // Of the constructor that opens here. The items of a list are left out.
  std::vector<Field> fields_of(std::size_t at) const;

 private:
  std::vector<std::string_view> texts_;
  std::vector<std::size_t> ends_;
};

}  // namespace rowcall::lua
