#include "agent/delivery/row_finder.hpp"

#include <fmt/format.h>

#include "core/event/key_text.hpp"

namespace rowcall {
namespace {

constexpr auto shape_lifetime = std::chrono::seconds(5);

// A missing right, or a column that the job still names, is not the row's fault.
bool is_trouble_of_table(const Error& error) {
  const auto* failure = dynamic_cast<const pg::Failure*>(&error);
  return failure != nullptr ? failure->is(pg::Cause::no_right)
                            : dynamic_cast<const MissingColumn*>(&error) != nullptr;
}

// Waiting cures neither a `where` that divides by this row's zero, nor a table or column that is gone, and it
// would hold up the runs of all other rows.
bool is_outage(const Error& error) {
  const auto* failure = dynamic_cast<const pg::Failure*>(&error);
  return failure != nullptr && !failure->blames_values() && !failure->blames_statement();
}

// Whether the event is a delete, and no row has the key that it was found with.
bool is_gone_by_its_own_key(pg::Connection& connection, const TableSpec& table, const TableShape& shape,
                            const Event& event) {
  const auto key = event.kind == EventKind::remove ? key_object(event.row, event.origin->key) : std::nullopt;
  const auto rows =
      key ? find_rows_by(connection, table, shape, event.origin->key, {&*key, 1}) : std::nullopt;
  return rows && rows->empty();
}

}  // namespace

Outcome RowFinder::Found::skip(const Event& event) const {
  if (!has_table) return Outcome::skipped(fmt::format("recheck: the table {} is gone", event.origin->table));
  return Outcome::skipped(row ? "recheck: the row no longer passes `where`" : "recheck: the row is gone");
}

bool RowFinder::is_described(const std::string& table) const {
  const auto found = shapes_.find(table);
  return found != shapes_.end() && since(found->second.when) <= shape_lifetime;
}

RowFinder::Found RowFinder::find(const TableSpec& table, const Event& event) {
  const std::string& name = event.origin->table;
  const bool was_described = is_described(name);
  try {
    const DatabaseAccess::Loan connection(*database_, name);
    if (!was_described) shapes_[name] = {describe_table(*connection, table), Stopwatch::now()};
    const TableShape& shape = shapes_[name].shape;
    const Json row = Json::parse(event.row);
    for (const std::string& column : names_of(shape.key)) {
      if (row.find(column) != nullptr) continue;
      if (was_described) throw Error("the key may have changed since the table was described");
      if (is_gone_by_its_own_key(*connection, table, shape, event)) return {};
      return {.failure = Outcome::failed_for_good(fmt::format(
                  "cannot recheck the row: the key of {} now has the column \"{}\", which the event lacks",
                  table.name.text(), column))};
    }
    return {find_row(*connection, table, shape, row)};
  } catch (const Error& error) {
    shapes_.clear();
    if (table.is_match && dynamic_cast<const MissingTable*>(&error) != nullptr) return {.has_table = false};
    const Reason why = "cannot recheck the row: " + error.reason();
    if (is_trouble_of_table(error)) return {.failure = Outcome::unreachable(why).of_table()};
    if (is_outage(error)) return {.failure = Outcome::unreachable(why)};
    // The table may have changed since it was described, which must not cost the run a try.
    return was_described ? find(table, event) : Found{.failure = Outcome::failed(why)};
  }
}

std::vector<std::optional<RowFinder::Found>> RowFinder::find_each(const TableSpec& table,
                                                                  std::span<const Event* const> events) {
  const std::string& name = events.front()->origin->table;
  std::vector<std::optional<Found>> found(events.size());
  std::vector<std::string_view> rows;
  rows.reserve(events.size());
  for (const Event* event : events) rows.emplace_back(event->row);
  try {
    const DatabaseAccess::Loan connection(*database_, name);
    if (!is_described(name)) shapes_[name] = {describe_table(*connection, table), Stopwatch::now()};
    for (auto next = found.begin();
         KeyAnswer & answer : find_each_row(*connection, table, shapes_[name].shape, rows)) {
      if (answer.is_answered) *next = {std::move(answer.row)};
      ++next;
    }
  } catch (const Error&) {
    shapes_.clear();
  }
  return found;
}

}  // namespace rowcall
