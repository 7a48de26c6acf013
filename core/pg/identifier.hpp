#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rowcall::pg {

// A name that has been validated. It is the only way for a name to enter SQL, and is always quoted there.
class Identifier {
 public:
  // A name from a person or a script: 1 to 63 of A-Za-z0-9_. Throws Error.
  static Identifier parse(std::string_view name);
  // A name that the server's own catalog gave, which may hold any character but NUL.
  static Identifier from_catalog(std::string_view name);

  const std::string& name() const { return name_; }
  std::string quoted() const;
  bool operator==(const Identifier&) const = default;

 private:
  explicit Identifier(std::string_view name) : name_(name) {}

  std::string name_;
};

// `name` or `schema.name`.
struct QualifiedName {
  std::optional<Identifier> schema;
  Identifier name;

  // Throws Error.
  static QualifiedName parse(std::string_view text);

  std::string text() const;
  std::string quoted() const;
  bool operator==(const QualifiedName&) const = default;
};

}  // namespace rowcall::pg
