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
  std::vector<bool> has_column;  // For a delete, only those of the key.
  std::string key;               // The key's values; equal for two versions of one row.
  std::string record;            // A JSON object, for json_to_recordset().
};

// Turns rows into statements for one target. It is pure. The statements of a page leave the target as its
// rows would, applied one by one, apart from columns that the rows do not have.
class MirrorStatements {
 public:
  // `target` must outlive it.
  explicit MirrorStatements(const MirrorTarget& target);

  std::optional<std::size_t> place_of(std::string_view column) const;
  // Throws Error if `json` is no object, or if it or the target lacks a part of the key.
  MirrorRow fit(std::string_view json, const std::vector<std::string>& key, bool is_delete) const;
  // One DELETE and one INSERT, if there are such rows; more only where the rows differ in their columns.
  std::vector<pg::Sql> write(std::span<const MirrorRow* const> page) const;

 private:
  void write_alike(std::span<const MirrorRow* const> rows, std::vector<pg::Sql>& statements) const;
  pg::Sql recordset(const MirrorRow& sample, std::string records) const;
  pg::Sql delete_statement(const MirrorRow& sample, std::string records) const;
  pg::Sql upsert_statement(const MirrorRow& sample, std::string records) const;
  pg::Sql has_other_identity(const MirrorRow& sample) const;

  const MirrorTarget& target_;
  std::unordered_map<std::string_view, std::size_t> places_;
};

}  // namespace rowcall::sql
