#pragma once

#include <span>

#include "cursor/catalog/table_shape.hpp"

namespace rowcall {

struct FoundRow {
  std::string row;  // As one line of JSON.
  bool passes_where = true;
  std::string exact;  // As in Event.
};

// Throws Error if the table has no key to look a row up by.
void require_key(const TableSpec& spec, const TableShape& shape);
// Whether the key's types take the values of these members of a JSON object.
bool is_possible_key(pg::Connection& connection, const TableShape& shape, const Json& key);

// Finds the row whose key columns have the values of these members of a JSON object.
std::optional<FoundRow> find_row(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                                 const Json& key);

struct KeyAnswer {
  bool is_answered = false;  // Otherwise the row is large or its key unusual, and is left to find_row().
  std::optional<FoundRow> row;
};

// Does what find_row() does for many JSON objects, with one statement and within a bounded size. Throws
// pg::Failure, also if just one of the rows is at fault.
std::vector<KeyAnswer> find_each_row(pg::Connection& connection, const TableSpec& spec,
                                     const TableShape& shape, std::span<const std::string_view> objects);

// Finds the rows that pass `where`, and whose `columns` have the values of any of these JSON objects.
std::vector<FoundRow> find_rows(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                                const std::vector<Column>& columns, std::span<const std::string> objects);

// The same by the columns' names. Nothing if there are none, or the job does not read one of them.
std::optional<std::vector<FoundRow>> find_rows_by(pg::Connection& connection, const TableSpec& spec,
                                                  const TableShape& shape,
                                                  const std::vector<std::string>& names,
                                                  std::span<const std::string> objects);

// Finds the last row, by cursor or else by key, that passes `where`.
std::optional<std::string> newest_row(pg::Connection& connection, const TableSpec& spec,
                                      const TableShape& shape);

}  // namespace rowcall
