#include "agent/delivery/row_finder.hpp"

#include <fmt/format.h>

#include "core/event/key_text.hpp"

namespace rowcall {
namespace {

constexpr auto shape_lifetime = std::chrono::seconds(5);

// Waiting cures neither a `where` that divides by this row's zero, nor a table or column that is gone, and it
// would hold up the runs of all other rows. A missing right, or a column that the job still names, is the
// job's trouble, not the row's.
bool is_outage(const Error& error) {
  const auto* failure = dynamic_cast<const pg::Failure*>(&error);
  if (failure == nullptr) return dynamic_cast<const MissingColumn*>(&error) != nullptr;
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

std::vector<std::optional<FoundRow>> RowFinder::find_wanted(const TableSpec& table,
                                                            std::span<const Event* const> events) {
  const std::string& name = events.front()->origin->table;
  const DatabaseAccess::Loan connection(*database_, name);
  const TableShape& shape = (shapes_[name] = {describe_table(*connection, table), Stopwatch::now()}).shape;
  const std::vector<std::string> columns = names_of(shape.key);
  std::vector<std::string> keys;
  std::multimap<std::string, std::size_t> by_key;
  for (const Event* event : events) {
    std::optional<std::string> key = key_object(event->row, columns);
    if (!key) throw Error("an event lacks a column of the key");
    by_key.emplace(key_in_text(*key, columns), keys.size());
    keys.push_back(std::move(*key));
  }
  std::vector<std::optional<FoundRow>> found(events.size());
  for (const FoundRow& row : find_rows(*connection, table, shape, shape.key, keys)) {
    const auto [first, end] = by_key.equal_range(key_in_text(row.row, columns));
    if (first == end) throw Error("a key is spelled in another way than it was");
    for (auto each = first; each != end; ++each) found[each->second] = row;
  }
  return found;
}

}  // namespace rowcall
