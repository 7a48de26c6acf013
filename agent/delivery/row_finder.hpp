#pragma once

#include <map>

#include "agent/runtime/database_access.hpp"
#include "cursor/lookup/rows.hpp"
#include "sinks/sink.hpp"

namespace rowcall {

// Looks up the row of an event, just before its try.
class RowFinder {
 public:
  struct Found {
    std::optional<FoundRow> row;
    bool has_table = true;           // A pattern's table may be gone.
    std::optional<Outcome> failure;  // What becomes of the run if the database gives no answer.

    bool is_wanted() const { return row && row->passes_where; }
    // For a row that is not wanted.
    Outcome skip(const Event& event) const;
  };

  // The database may be null if no row is ever looked up.
  explicit RowFinder(DatabaseAccess* database) : database_(database) {}

  Found find(const TableSpec& table, const Event& event);
  // The same for some events of one table, with one statement. It gives nothing for an event that has to be
  // looked up alone, which is also how a failure finds the event that it belongs to.
  std::vector<std::optional<Found>> find_each(const TableSpec& table, std::span<const Event* const> events);
  // Null if the last lookup in the event's table has failed.
  const TableShape* last_shape_of(const Event& event) const {
    const auto found = shapes_.find(event.origin->table);
    return found != shapes_.end() ? &found->second.shape : nullptr;
  }
  // The next lookup goes by the columns that its table has then.
  void forget_shapes() { shapes_.clear(); }

 private:
  struct Described {
    TableShape shape;
    Stopwatch::time_point when;
  };

  bool is_described(const std::string& table) const;

  DatabaseAccess* const database_;
  std::map<std::string, Described> shapes_;  // By the table's name.
};

}  // namespace rowcall
