#pragma once

#include <optional>
#include <string>

#include "cursor/lookup/rows.hpp"

// A row's key as people give it to a command.
namespace rowcall {

// The text does not have a value for each of the key's columns, or the table has no key.
class BadKeyText : public Error {
 public:
  using Error::Error;
};

// Gives an object with the key's columns. The text is such an object, or the key as `trigger.record_id` has
// it, or the bare values with commas between them. Throws BadKeyText.
Json typed_key(const std::string& text, const TableSpec& table, const TableShape& shape);

// As find_row(), but no row has a key that its columns' types refuse.
std::optional<FoundRow> find_typed_row(pg::Connection& connection, const TableSpec& table,
                                       const TableShape& shape, const Json& key);

// Throws Error if there is none.
FoundRow row_with_key(pg::Connection& connection, const TableSpec& table, const TableShape& shape,
                      const std::string& text);

}  // namespace rowcall
