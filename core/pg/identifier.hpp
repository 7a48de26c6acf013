#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rowcall::pg {

// A name that has been validated. It is the only way for a name to enter SQL, and is always quoted there.
class Identifier {
 public:
  // A name from a person or a script, of 1 to 63 bytes: bare if it has only A-Za-z0-9_, or else in double
  // quotes as in SQL. Case counts in both forms. Throws Error.
  static Identifier parse(std::string_view text);
  // A name that the server's own catalog gave, which may hold any character but NUL.
  static Identifier from_catalog(std::string_view name);

  // The name itself, as the catalog and a row's JSON have it.
  const std::string& name() const { return name_; }
  // The form that `parse` takes, with quotes only if they are needed.
  std::string text() const;
  std::string quoted() const;
  bool operator==(const Identifier&) const = default;

 private:
  explicit Identifier(std::string_view name) : name_(name) {}

  std::string name_;
};

// `name` or `schema.name`, where each part is bare or quoted.
struct QualifiedName {
  std::optional<Identifier> schema;
  Identifier name;

  // Throws Error.
  static QualifiedName parse(std::string_view text);
  static std::optional<QualifiedName> try_parse(std::string_view text);

  // The form that `parse` takes, with quotes only where they are needed. The state file, events and metrics
  // know a table by this text, so it must not depend on how the name was quoted.
  std::string text() const;
  std::string quoted() const;
  bool operator==(const QualifiedName&) const = default;
};

// The name of a column that is only looked up in a row's JSON. Such a name never enters SQL, so any text may
// stand bare; one that starts with a quote is read as Identifier::parse reads it. Throws Error.
std::string parse_field_name(std::string_view text);

}  // namespace rowcall::pg
