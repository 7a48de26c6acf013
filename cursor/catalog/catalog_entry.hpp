#pragma once

#include <map>

#include "cursor/catalog/table_shape.hpp"

namespace rowcall {

// What the catalog says of one table, before it is fitted to a job.
struct CatalogEntry {
  struct UniqueIndex {
    bool primary = false;
    bool covers_all_rows = false;
    std::vector<pg::Identifier> columns;
  };
  struct Sequence {
    std::int64_t oid = 0;
    std::string start;
  };

  // It is enough to observe the table by its cursor, but lacks the key and the columns that are read.
  TableShape shape;
  std::string numbering;
  bool has_row_security = false;
  bool may_refuse_xmin = false;
  std::map<std::int64_t, UniqueIndex> unique_indexes;  // By oid.
  std::map<std::int64_t, Sequence> sequences;          // By the number of the column that each feeds.

  // Gives the shape the sequence of this column.
  void choose_sequence(const Column& column);
};

// Reads all with the same few statements. It gives nothing for a table that is missing.
std::vector<std::optional<CatalogEntry>> read_catalog(pg::Connection& connection,
                                                      std::span<const TableSpec* const> specs);

// As the other describe_table(), from an entry that was read for this spec.
TableShape describe_table(pg::Connection& connection, const TableSpec& spec, const ColumnHistory& history,
                          CatalogEntry entry);

}  // namespace rowcall
