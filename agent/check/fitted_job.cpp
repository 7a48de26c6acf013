#include "agent/check/fitted_job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "agent/check/credential_names.hpp"
#include "agent/check/likeliest_cursor.hpp"
#include "core/pg/name_hints.hpp"
#include "cursor/catalog/present_tables.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

// A table with neither a cursor nor a key comes back as such.
FittedTable fit_table(pg::Connection& connection, const TableSpec& table, bool watches_changes) {
  TableSpec spec{
      .name = table.name, .allow_row_security = true, .is_match = table.is_match, .entry = table.entry};
  const auto relation = catalog::relation(connection, table.name);
  if (relation) spec.columns = relation->granted_columns;
  TableShape shape = describe_table(connection, spec);
  if (!relation) throw Error(fmt::format("{} is not a table or a view", table.text()));
  spec.name = relation->name;

  const auto best = watches_changes ? likeliest_change_time(connection, spec, shape)
                                    : likeliest_cursor(connection, spec, shape);
  spec.key = likeliest_key(connection, shape, watches_changes || !best);
  if (!spec.key.empty()) shape = describe_table(connection, spec);
  std::optional<pg::Identifier> passed_over;
  if (best) (best->is_worth_using(shape) ? spec.cursor : passed_over) = best->column.name;
  if (watches_changes && shape.key.empty()) spec.cursor.reset();
  spec.keeps_copy = watches_changes && !shape.key.empty();
  return {spec, describe_table(connection, spec), *relation, passed_over};
}

// The key and the cursor have to be read, whatever their names.
bool must_read(const FittedTable& table, const pg::Identifier& column) {
  return column == table.spec.cursor || find_column(table.shape.key, column.name()) != nullptr;
}

std::vector<pg::Identifier> credentials_in(const std::vector<FittedTable>& tables) {
  std::vector<pg::Identifier> columns;
  for (const FittedTable& table : tables) {
    const auto& granted = table.relation.granted_columns;
    for (const pg::Identifier& column : granted.empty() ? identifiers_of(table.shape.all_columns) : granted) {
      if (looks_like_credential(column.name()) && !must_read(table, column) &&
          std::ranges::count(columns, column) == 0)
        columns.push_back(column);
    }
  }
  return columns;
}

// `why` gives nothing for a table that stays.
void leave_out(FittedJob& job, const auto& why) {
  std::erase_if(job.tables, [&](const FittedTable& table) {
    const std::string reason = why(table);
    if (!reason.empty()) job.left_out.push_back({table.spec.name, reason, table.spec.is_match});
    return !reason.empty();
  });
}

// A job has one `columns` and one `exclude_columns` for all its tables.
void leave_out_misfits(FittedJob& job) {
  const bool any_has_key =
      std::ranges::any_of(job.tables, [](const auto& table) { return !table.shape.key.empty(); });
  leave_out(job, [&](const FittedTable& table) -> std::string {
    if (!table.relation.granted_columns.empty())
      return "needs a job of its own, since this role may read only some of its columns";
    if (!table.shape.key.empty() || (table.spec.cursor && (!any_has_key || !table.spec.is_match))) return "";
    return table.spec.cursor ? "has no key; name it in `table` with cursor = " +
                                   pg::as_toml_string(table.spec.cursor->text())
                             : "has no key";
  });
  const std::vector<pg::Identifier> credentials = credentials_in(job.tables);
  leave_out(job, [&](const FittedTable& table) -> std::string {
    const auto needed =
        std::ranges::find_if(credentials, [&](const auto& column) { return must_read(table, column); });
    return needed == credentials.end()
               ? ""
               : fmt::format("needs a job of its own, since it goes by {}, which this one keeps out",
                             needed->quoted());
  });
}

// The pattern gets the cursor and key that most of its tables have, and the other tables are named. The next
// table of a whole schema may be built in any way, so there only what all have in common will do.
void add_entries_of_pattern(TableSpec pattern, const std::vector<const FittedTable*>& matches,
                            std::vector<TableSpec>& entries) {
  const auto choice_of = [](const TableSpec& spec) {
    return std::pair(spec.cursor ? spec.cursor->text() : "", pg::as_toml_list(spec.key));
  };
  std::map<std::pair<std::string, std::string>, std::size_t> counts;
  std::size_t most = 0;
  const TableSpec* commonest = &pattern;
  for (const FittedTable* table : matches) {
    if (++counts[choice_of(table->spec)] <= most) continue;
    ++most;
    commonest = &table->spec;
  }
  if (counts.size() == 1 || pattern.pattern->name.text() != "*") {
    pattern.cursor = commonest->cursor;
    pattern.key = commonest->key;
  }
  entries.push_back(pattern);
  for (const FittedTable* table : matches) {
    if (choice_of(table->spec) != choice_of(pattern)) entries.push_back(table->spec);
  }
}

}  // namespace

FittedJob fit_job(pg::Connection& connection, const std::vector<TableSpec>& wanted, bool watches_changes) {
  FittedJob job;
  std::set<std::int64_t> seen;
  const std::vector<TableSpec> present = present_tables(connection, wanted);
  for (const TableSpec& entry : wanted) {
    if (std::ranges::count(present, entry.entry, &TableSpec::entry) > 0) continue;
    throw Error(fmt::format("no {}table matches {}", present.empty() ? "" : "further ", entry.text()),
                "case counts, and a pattern without a schema looks only in the search path");
  }
  for (const TableSpec& table : present) {
    FittedTable fitted = fit_table(connection, table, watches_changes);
    if (seen.insert(fitted.shape.oid).second) job.tables.push_back(std::move(fitted));
  }
  if (job.tables.size() > 1 || has_patterns(wanted)) {
    leave_out_misfits(job);
    if (job.tables.empty()) {
      throw Error(fmt::format("none of the tables fits into one job: {} {}", job.left_out[0].name.text(),
                              job.left_out[0].why),
                  "run `rowcall init` for each table");
    }
  } else if (const FittedTable& table = job.tables[0]; !table.spec.cursor && table.shape.key.empty()) {
    throw Error(fmt::format("{} has {}", table.spec.name.text(),
                            watches_changes ? "no primary key or unique index, which updates and deletes need"
                                            : "neither a column that seems to rise nor a primary key"),
                watches_changes ? "write the job by hand, with a key"
                                : "write the job by hand, with a cursor or with a key");
  }
  job.credentials = credentials_in(job.tables);
  for (const TableSpec& entry : wanted) {
    std::vector<const FittedTable*> own;
    for (const FittedTable& table : job.tables) {
      if (table.spec.entry == entry.entry) own.push_back(&table);
    }
    if (entry.pattern) {
      add_entries_of_pattern(entry, own, job.entries);
    } else if (!own.empty()) {
      job.entries.push_back(own[0]->spec);
    }
  }
  // A pattern would find a named table again, once that is no longer listed.
  for (LeftOutTable& table : job.left_out) {
    table.is_match |= std::ranges::any_of(wanted, [&](const TableSpec& entry) {
      return entry.pattern && is_excluded_by({&*entry.pattern, 1}, table.name);
    });
  }
  return job;
}

}  // namespace rowcall
