#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/pg/identifier.hpp"

namespace rowcall::pg {

// SQL text that is fixed at compile time.
struct Literal {
  consteval Literal(const char* fixed) : text(fixed) {}
  std::string_view text;
};

// A value, bound as an untyped text parameter. Nothing is NULL.
struct Param {
  std::optional<std::string> value;
};

inline Param number(std::integral auto value) {
  return {std::to_string(value)};
}

// SQL that the operator wrote in the configuration, passed on as it is.
struct Configured {
  std::string_view text;
};

// A statement or a part of one. A string made at run time cannot enter it by accident:
//   Sql("SELECT ") << column << " FROM " << table << " WHERE " << column << " > " << Param{last}
class Sql {
 public:
  Sql() = default;
  explicit Sql(Literal literal) { *this << literal; }

  Sql& operator<<(Literal literal);
  Sql& operator<<(const Identifier& name);
  Sql& operator<<(const QualifiedName& name);
  Sql& operator<<(Param param);
  Sql& operator<<(Configured configured);
  Sql& operator<<(const Sql& part);

  // Lets the server keep this statement's plan, unless a pooler is in between. That is only for one which
  // comes again and again, and names no table of the user's, whose types may change.
  static Sql kept(Sql statement) {
    statement.is_kept_ = true;
    return statement;
  }
  bool is_kept() const { return is_kept_; }

  bool empty() const;
  // With $1, $2... where the parameters stand.
  std::string text() const;
  const std::vector<std::optional<std::string>>& params() const { return params_; }

 private:
  std::vector<std::string> pieces_{1};  // The text around the parameters.
  std::vector<std::optional<std::string>> params_;
  bool is_kept_ = false;
};

}  // namespace rowcall::pg
