#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/pg/identifier.hpp"

namespace rowcall::pg {

// `name` or `schema.name`, where `*` in a bare part stands for any run of characters. In quotes it is itself.
struct TablePattern {
  struct Part {
    Identifier name;  // With its stars.
    bool has_wildcard = false;

    bool matches(const Identifier& other) const;
    // The same test, as a pattern for LIKE.
    std::string like() const;
    std::string text() const { return has_wildcard ? name.name() : name.text(); }
    bool operator==(const Part&) const = default;
  };

  // Whether the text has a `*` outside quotes, and so is no plain name.
  static bool is_meant_by(std::string_view text);
  // Throws Error.
  static TablePattern parse(std::string_view text);
  // Gives nothing for a plain name, or for a text that is not valid.
  static std::optional<TablePattern> try_parse(std::string_view text);
  static TablePattern only(const QualifiedName& table);

  // A pattern without a schema matches only names without one.
  bool matches(const QualifiedName& table) const;
  // The form that `parse` takes. It never equals a table's text(), in which a `*` is quoted.
  std::string text() const { return schema ? schema->text() + '.' + name.text() : name.text(); }
  bool operator==(const TablePattern&) const = default;

  std::optional<Part> schema;
  Part name;
};

}  // namespace rowcall::pg
