#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "sinks/sql/mirror_target.hpp"

namespace rowcall::sql {

// One event's row, fitted to the target. Columns are given by their places in it.
struct MirrorRow {
  bool is_delete = false;
  std::vector<std::size_t> key_columns;
  std::vector<bool> has_column;      // For a delete, only those of the key.
  std::string key;                   // The key's values; equal for two versions of one row.
  std::string record;                // A JSON object, for json_to_recordset().
  std::vector<std::size_t> cleared;  // These get NULL, or else their default.
  bool has_left_out = false;         // The source has a column that the target lacks.
};

using MirrorRows = std::span<const MirrorRow* const>;

std::vector<const MirrorRow*> addresses_of(const std::vector<MirrorRow>& rows);

// As it stands in an array or an hstore.
void append_quoted_element(std::string& out, std::string_view text);
// Appends an item, after the separator unless it is the first.
void add_to_list(pg::Sql& list, pg::Literal separator, const pg::Sql& item);

// Turns rows into statements for one target. It is pure. The statements of a page leave the target as its
// rows would, applied one by one, apart from columns that the rows do not have.
class MirrorStatements {
 public:
  // `target` must outlive it.
  explicit MirrorStatements(const MirrorTarget& target);

  std::optional<std::size_t> place_of(std::string_view column) const;
  const MirrorTarget& target() const { return target_; }
  // Throws Error if the key is empty, or the target lacks a part of it.
  std::vector<std::size_t> places_of_key(const std::vector<std::string>& key) const;
  // `exact` is as in Event. Throws Error if `json` is no object, if it or the target lacks a part of the
  // key, or if the target would round a value.
  MirrorRow fit(std::string_view json, const std::vector<std::string>& key, bool is_delete,
                std::string_view exact = {}) const;
  // Each makes the row replace the target's value of a column that it lacks, unless the target makes that
  // itself.
  void clear_column(MirrorRow& row, std::size_t place) const;
  void clear_columns(MirrorRow& row, const std::vector<std::string>& names) const;
  // One DELETE and one INSERT, if there are such rows; more only where the rows differ in their columns.
  std::vector<pg::Sql> write(MirrorRows page) const;
  // Whether write() may set off a foreign key's action, which changes rows that are not in the page.
  bool may_cascade(MirrorRows page) const;

  // Whether the row lacks this column but has one that the target lacks, as between the two halves of a
  // rename.
  bool may_be_renamed(const MirrorRow& row, std::size_t place) const;
  bool has_deferrable_key(const MirrorRow& sample) const;

  // The parts of write(). Each takes some rows with the same key columns, no two of which have the same key.
  // All but the first need rows that have the same columns.
  pg::Sql delete_statement(MirrorRows rows) const;
  std::vector<pg::Sql> upsert_statements(MirrorRows rows) const;
  pg::Sql insert_statement(MirrorRows rows) const;

  // For FROM: these columns of the rows, as `r`, in their order and with the target's types.
  pg::Sql recordset(MirrorRows rows, const std::vector<bool>& has_column) const;
  // For FROM: the rows' keys alone, likewise.
  pg::Sql keys_sql(MirrorRows rows) const;
  // For FROM: the target's rows that have these very keys, as `t`.
  pg::Sql present_sql(MirrorRows rows) const;
  // For FROM: the rows as they will be once they are written, with all the target's columns. It needs an
  // alias.
  pg::Sql written_sql(MirrorRows rows) const;
  // Holds for rows `t` and `r` that have the same key.
  pg::Sql same_key_sql(const MirrorRow& sample) const;
  // Holds if `t` has another value than `r` in a column that no UPDATE can set. Empty if there is no such
  // column.
  pg::Sql has_other_identity(const MirrorRow& sample) const;

 private:
  void write_alike(MirrorRows rows, std::vector<pg::Sql>& statements) const;
  pg::Sql same_spelling_sql(const MirrorRow& sample) const;

  const MirrorTarget& target_;
  std::unordered_map<std::string_view, std::size_t> places_;
};

}  // namespace rowcall::sql
