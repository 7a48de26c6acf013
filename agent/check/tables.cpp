#include "agent/config/tables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "agent/check/advice.hpp"
#include "agent/check/checks.hpp"
#include "agent/check/trial_poll.hpp"
#include "core/pg/name_hints.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"
#include "cursor/catalog/present_tables.hpp"
#include "cursor/catalog/row_condition.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

constexpr std::int64_t copy_overhead_per_row = 60;

std::string with_other_fix(const Advice& advice) {
  if (advice.other_fix.empty()) return advice.fix;
  return advice.fix + (advice.fix.ends_with(';') ? " " : "; ") + advice.other_fix;
}

// One table of one job.
class TableCheck {
 public:
  TableCheck(pg::Connection& connection, const JobConfig& job, const TableSpec& spec, Findings& findings)
      : connection_(connection), job_(job), spec_(spec), findings_(findings) {}

  std::optional<TableShape> run(const std::string& role, bool with_xmin) {
    const auto relation = catalog::relation(connection_, spec_.name);
    std::optional<TableShape> shape;
    try {
      shape = describe_table(connection_, spec_);
      catalog::try_select(connection_, spec_, shape->columns, pg::Sql("true"));
    } catch (const Error& failure) {
      refuse(failure, relation, shape, role);
      return std::nullopt;
    }
    if (!relation) return shape;

    const bool where_works = accepts("where", condition_sql(spec_.where),
                                     "where is one SQL condition, without the word WHERE or a semicolon");
    if (spec_.captures) return shape;
    const bool start_works =
        !shape->cursor || spec_.start.kind != Start::Kind::value ||
        accepts("start", pg::Sql() << shape->cursor->name << " > " << pg::Param{spec_.start.value},
                fmt::format(R"(start is "now", "beginning" or a value of {})", shape->cursor->name.name()));
    const bool polls_work = where_works && start_works && can_poll(*shape, with_xmin);
    for (const auto& advice : advice_on(connection_, spec_, *shape, *relation, !job_.entity.empty())) {
      findings_.warn(job_, place(advice.key), advice.message, with_other_fix(advice));
    }
    note_shape(*shape);
    if (polls_work && spec_.keeps_copy) note_copy(*shape, *relation);
    if (polls_work && !spec_.keeps_copy && !shape->cursor) note_keys(*shape);
    if (!shape->has_xmin) check_writing_sinks(*shape);
    return shape;
  }

 private:
  const Place& place(std::string_view key) const { return place_of_table_key(job_, spec_, key); }

  void refuse(const Error& failure, const std::optional<catalog::Relation>& relation,
              const std::optional<TableShape>& shape, const std::string& role) {
    const auto* refusal = dynamic_cast<const pg::Failure*>(&failure);
    std::string hint = failure.hint();
    if (relation && refusal != nullptr && refusal->is(pg::Cause::no_right) && hint.empty()) {
      hint = grants_needed(*relation, shape, role);
    }
    // The server names a table without its schema.
    const std::string table = spec_.is_match && refusal != nullptr ? spec_.name.text() + ": " : "";
    findings_.error(job_, place(key_named_in(failure.reveal())), table + failure.reveal(), hint);
  }

  // A column that the job keeps out must not be granted.
  std::string grants_needed(const catalog::Relation& relation, const std::optional<TableShape>& shape,
                            const std::string& role) {
    const std::string sql_role = catalog::sql_names(connection_, {pg::Identifier::from_catalog(role)});
    const auto grants = grants_for(relation, sql_role);
    if (const auto& granted = relation.granted_columns; shape && !granted.empty()) {
      const auto lacks = [&](const Column& column) { return std::ranges::count(granted, column.name) == 0; };
      if (spec_.columns.empty() && spec_.excluded_columns.empty() &&
          std::ranges::any_of(shape->columns, lacks))
        return "the role may read only some columns, so write columns = " + pg::as_toml_list(granted);
    }
    if (spec_.excluded_columns.empty() && spec_.columns.empty() && relation.granted_columns.empty())
      return grants[0] + " " + grants[1];
    if (!shape) return grants[0] + " then run check again for the columns";
    return fmt::format("{} GRANT SELECT ({}) ON {} TO {};", grants[0],
                       catalog::sql_names(connection_, identifiers_of(shape->columns)), relation.sql_name,
                       sql_role);
  }

  // The key that holds a column which this message quotes.
  std::string_view key_named_in(std::string_view message) const {
    const auto quoted = [&](const pg::Identifier& column) {
      return message.find(column.quoted()) != message.npos;
    };
    if (message.starts_with("exclude_columns")) return "exclude_columns";
    if (spec_.cursor && quoted(*spec_.cursor)) return "cursor";
    if (std::any_of(spec_.key.begin(), spec_.key.end(), quoted)) return "key";
    return std::any_of(spec_.columns.begin(), spec_.columns.end(), quoted) ? "columns" : "name";
  }

  bool accepts(std::string_view key, const pg::Sql& condition, const std::string& hint) {
    try {
      catalog::try_select(connection_, spec_, {}, condition);
      return true;
    } catch (const pg::Failure& failure) {
      if (failure.kind() != pg::Failure::Kind::refused) throw;
      findings_.error(job_, place(key),
                      fmt::format("{} does not fit {}: {}", key, spec_.name.text(), failure.reveal()),
                      failure.hint().empty() ? hint : failure.hint());
      return false;
    }
  }

  bool can_poll(const TableShape& shape, bool with_xmin) {
    try {
      try_polling(connection_, spec_, shape, with_xmin);
      return true;
    } catch (const Error& failure) {
      // The poller's own hint for a missing right is to run this command.
      const auto* refusal = dynamic_cast<const pg::Failure*>(&failure);
      const bool lacks_right = refusal != nullptr && refusal->is(pg::Cause::no_right);
      findings_.error(job_, place("name"),
                      fmt::format("a poll of {} fails: {}", spec_.name.text(), failure.reveal()),
                      lacks_right ? "grant this role the right to use what is named" : failure.hint());
      return false;
    }
  }

  void note_keys(const TableShape& shape) {
    findings_.note(job_, fmt::format("at every poll, the server compares all {} keys of {}",
                                     catalog::volume(connection_, spec_, shape).rows, spec_.name.text()));
  }

  void note_shape(const TableShape& shape) {
    const std::string cursor = shape.cursor ? "cursor " + shape.cursor->name.text() : "no cursor";
    const std::string key =
        shape.key.empty() ? "no key" : "key " + catalog::sql_names(connection_, identifiers_of(shape.key));
    findings_.note(job_, fmt::format("reads {} with {} and {}", spec_.name.text(), cursor, key));
  }

  void note_copy(const TableShape& shape, const catalog::Relation& relation) {
    if (job_.sweep &&
        std::ranges::none_of(job_.tables, [](const TableSpec& each) { return each.cursor.has_value(); })) {
      findings_.warn(job_, job_.written.place_of("sweep"), "sweep has no effect without a cursor",
                     "such a table is compared at every poll; set `interval` instead");
    }
    const auto volume = catalog::volume(connection_, spec_, shape);
    const std::int64_t bytes = volume.watched_rows * volume.row_bytes +
                               (volume.rows - volume.watched_rows) * volume.key_bytes +
                               volume.rows * copy_overhead_per_row;
    findings_.note(job_, fmt::format("the copy of {} takes about {} before compression, for {} of its {}",
                                     spec_.name.text(), format_size(bytes), volume.watched_rows,
                                     count_of(volume.rows, "row")));
    const Duration pause = job_.sweep_every(spec_);
    const std::string when = pause == Duration(0)          ? "at every poll"
                             : job_.sweep || job_.schedule ? "every " + format_duration(pause)
                                                           : "soon after a write";
    const bool by_versions = shape.has_xmin && depends_only_on_row(spec_.where, names_of(shape.all_columns));
    findings_.note(job_, fmt::format("{}, a sweep has the server {} the {} of {}{}", when,
                                     by_versions ? "compare the versions of" : "hash",
                                     count_of(volume.rows, "row"), spec_.name.text(),
                                     relation.bytes > 0 ? " (" + format_size(relation.bytes) + ")" : ""));
  }

  // A sink that cannot connect has an error of its own.
  bool may_feed_back(const Sink& sink, const TableShape& shape) const try {
    pg::Connection writer(*sink.writes_to());
    return catalog::can_be_changed_from(writer, shape, sink.mirror_of(spec_.name));
  } catch (const Error&) {
    return false;
  }

  void check_writing_sinks(const TableShape& shape) {
    for (const auto& sink : job_.sinks) {
      if (sink->sink->writes_to() == nullptr) continue;
      const auto risk =
          risk_of_loop(job_, *sink, fmt::format("{} does not show who wrote a row", spec_.name.text()));
      if (risk && may_feed_back(*sink->sink, shape))
        findings_.warn(job_, job_.written.place_of("events"), *risk, cure_for_loop);
    }
  }

  pg::Connection& connection_;
  const JobConfig& job_;
  const TableSpec& spec_;
  Findings& findings_;
};

// Gives a text that is the same for tables on which a whole check would find the same, or nothing if the role
// cannot read the table.
std::optional<std::string> layout_of(pg::Connection& connection, const TableSpec& spec) try {
  const TableShape shape = describe_table(connection, spec);
  catalog::try_select(connection, spec, shape.columns, pg::Sql("true"));
  std::string layout =
      fmt::format("{} {} {} {} {} {} {}", spec.entry, shape.relkind, shape.has_xmin, shape.key_is_unique,
                  shape.cursor_is_unique, shape.lacks_cursor_index, shape.sequence.has_value());
  for (const Column& column : shape.all_columns)
    layout += fmt::format(" {} {} {}", column.name.quoted(), column.type.name.quoted(), column.nullable);
  for (const Column& column : shape.key) layout += ' ' + column.name.quoted();
  return layout;
} catch (const Error& error) {
  const auto* failure = dynamic_cast<const pg::Failure*>(&error);
  if (failure != nullptr && failure->kind() != pg::Failure::Kind::refused) throw;
  return std::nullopt;
}

// A pattern may match thousands of tables. Each is read from, but a whole check is for the first of each
// layout, and for the first few that cannot be read.
std::vector<TableSpec> tables_to_check(pg::Connection& connection, const JobConfig& job,
                                       const std::vector<TableSpec>& present, Findings& findings) {
  constexpr int most_unreadable = 10;
  std::vector<TableSpec> tables;
  std::set<std::string> layouts;
  int unreadable = 0;
  for (const TableSpec& table : present) {
    const auto layout = table.is_match ? layout_of(connection, table) : std::nullopt;
    if (!table.is_match || (layout ? layouts.insert(*layout).second : ++unreadable <= most_unreadable))
      tables.push_back(table);
  }
  if (unreadable > most_unreadable) {
    findings.error(job, job.written.place_of("table"),
                   fmt::format("{} more of its tables cannot be read", unreadable - most_unreadable),
                   "mend the others, and check again");
  }
  for (const TableSpec& entry : job.tables) {
    if (!entry.pattern) continue;
    const auto count = std::ranges::count(present, entry.entry, &TableSpec::entry);
    if (count == 0) {
      findings.warn(job, place_of_table_key(job, entry, "name"), "no table matches " + entry.text(),
                    "case counts, and a pattern without a schema looks only in the search path");
    } else {
      findings.note(job,
                    fmt::format("{} matches {} table{}", entry.text(), count,
                                count == 1 ? "" : "s; of those that are built alike, the first is tried"));
    }
  }
  return tables;
}

// A misspelt name would leave its table in the job.
void check_excluded_tables(pg::Connection& connection, const JobConfig& job, std::size_t kept,
                           Findings& findings) {
  if (job.tables.empty() || job.tables.front().excluded_tables.empty()) return;
  const auto count_without = [&](const std::vector<pg::TablePattern>& exclusions) {
    std::vector<TableSpec> entries = job.tables;
    for (TableSpec& entry : entries) entry.excluded_tables = exclusions;
    return present_tables(connection, entries).size();
  };
  const std::size_t all = count_without({});
  findings.note(job, "exclude_tables leaves out " + count_of(static_cast<std::int64_t>(all - kept), "table"));
  for (const pg::TablePattern& exclusion : job.tables.front().excluded_tables) {
    if (count_without({exclusion}) < all) continue;
    findings.warn(job, job.written.place_of("exclude_tables"),
                  fmt::format("exclude_tables: {} leaves out no table", exclusion.text()),
                  "case counts, and a partition is read through its parent");
  }
}

SinkUse::Table use_of(const TableSpec& table, const TableShape& shape) {
  return {origin_of(table, shape), names_of(shape.columns), table.is_match,
          shape.history->with_later_names(table.excluded_columns)};
}

void check_use_of_sinks(const JobConfig& job, std::vector<SinkUse::Table> tables, Findings& findings) {
  SinkUse use{.tables = std::move(tables),
              .has_deletes = job.events.contains(EventKind::remove),
              .has_imports = job.import_threshold.has_value(),
              .database = job.database ? &*job.database : nullptr};
  for (const auto& sink : job.sinks) {
    use.wants_answer = std::ranges::any_of(
        job.sinks, [&](const auto& other) { return other->after == sink->name && other->reads_answer; });
    for (const Problem& problem : sink->sink->check_use(use)) findings.add(job, problem);
  }
}

}  // namespace

void check_tables(pg::Connection& connection, const Config& config, const JobConfig& job,
                  const std::string& role, Findings& findings) {
  // If any sink writes to a database, the loop guard has every poll read who wrote each row.
  const bool with_xmin =
      std::ranges::any_of(config.sinks, [](const auto& sink) { return sink->sink->writes_to() != nullptr; });
  std::vector<TableShape> shapes;
  const std::vector<TableSpec> present = present_tables(connection, job.tables);
  const std::vector<TableSpec> tables = tables_to_check(connection, job, present, findings);
  check_excluded_tables(connection, job, present.size(), findings);
  for (const auto& spec : tables) {
    auto shape = TableCheck(connection, job, spec, findings).run(role, with_xmin);
    if (!shape) continue;
    if (std::any_of(shapes.begin(), shapes.end(),
                    [&](const auto& other) { return other.oid == shape->oid; })) {
      findings.error(job, place_of_table_key(job, spec, "name"),
                     fmt::format("table {} is listed twice, under two names", spec.name.text()));
    }
    shapes.push_back(std::move(*shape));
  }
  if (shapes.size() != tables.size() || (tables.empty() && !job.tables.empty())) return;
  if (!shapes.empty()) check_column_names(job, tables, shapes, findings);
  if (!tables.empty() && tables[0].captures) check_capture(connection, job, present, findings);
  if (findings.store) check_edits(connection, *findings.store, job, tables, findings);
  std::vector<SinkUse::Table> used;
  if (std::ranges::any_of(job.sinks, [](const auto& sink) { return sink->is_mirror(); })) {
    // Tables that are built alike may each have a mirror of their own.
    for (const TableSpec& table : present) used.push_back(use_of(table, describe_table(connection, table)));
  } else {
    std::ranges::transform(tables, shapes, std::back_inserter(used), use_of);
  }
  check_use_of_sinks(job, std::move(used), findings);
}

}  // namespace rowcall
