#include "agent/delivery/row_finder.hpp"

#include <fmt/format.h>

namespace rowcall {
namespace {

constexpr auto shape_lifetime = std::chrono::seconds(5);

// Waiting cures neither a `where` that divides by this row's zero, nor a table or column that is gone, and it
// would hold up the runs of all other rows. A missing right is the job's trouble, not the row's.
bool is_outage(const Error& error) {
  const auto* failure = dynamic_cast<const pg::Failure*>(&error);
  if (failure == nullptr) return false;
  return failure->is(pg::Cause::no_right) || !(failure->blames_values() || failure->blames_statement());
}

}  // namespace

Outcome RowFinder::Found::skip(const Event& event) const {
  if (!has_table) return Outcome::skipped(fmt::format("recheck: the table {} is gone", event.origin->table));
  return Outcome::skipped(row ? "recheck: the row no longer passes `where`" : "recheck: the row is gone");
}

RowFinder::Found RowFinder::find(const TableSpec& table, const Event& event) {
  const std::string& name = event.origin->table;
  const bool is_described = shapes_.contains(name) && since(shapes_[name].when) <= shape_lifetime;
  try {
    const DatabaseAccess::Loan connection(*database_, name);
    if (!is_described) shapes_[name] = {describe_table(*connection, table), Stopwatch::now()};
    const TableShape& shape = shapes_[name].shape;
    const Json row = Json::parse(event.row);
    for (const std::string& column : names_of(shape.key)) {
      if (row.find(column) != nullptr) continue;
      if (is_described) throw Error("the key may have changed since the table was described");
      return {.failure = Outcome::failed_for_good(fmt::format(
                  "cannot recheck the row: the key of {} now has the column \"{}\", which the event lacks",
                  table.name.text(), column))};
    }
    return {find_row(*connection, table, shape, row)};
  } catch (const Error& error) {
    shapes_.clear();
    if (table.is_match && dynamic_cast<const MissingTable*>(&error) != nullptr) return {.has_table = false};
    const Reason why = "cannot recheck the row: " + error.reason();
    if (is_outage(error)) return {.failure = Outcome::unreachable(why)};
    // The table may have changed since it was described, which must not cost the run a try.
    return is_described ? find(table, event) : Found{.failure = Outcome::failed(why)};
  }
}

}  // namespace rowcall
