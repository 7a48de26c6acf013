#include "agent/check/advice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "agent/check/column_source.hpp"
#include "agent/check/likeliest_cursor.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

constexpr std::int64_t many_keys_to_compare = 1'000'000;
constexpr std::int64_t bytes_cheap_to_sort = 10'000'000;

long double as_number(const std::string& text) {
  return std::strtold(text.c_str(), nullptr);
}

// Finds the highest value under a few stray ones, among values that run from the top down. Sequences leave
// gaps too, so the gap must be wide beside both the usual step and the values themselves.
std::optional<std::string> highest_below_strays(const std::vector<std::string>& values) {
  constexpr std::size_t most_strays = 10;
  constexpr long double least_steps = 1000;
  constexpr long double least_share = 0.1L;
  for (std::size_t strays = std::min(most_strays, values.size() / 2); strays > 0; --strays) {
    const long double below = as_number(values[strays]);
    const long double gap = as_number(values[strays - 1]) - below;
    const long double step =
        (below - as_number(values.back())) / static_cast<long double>(values.size() - strays);
    if (gap > least_steps * std::max(step, 1.0L) && gap > least_share * below) return values[strays];
  }
  return std::nullopt;
}

class Adviser {
 public:
  Adviser(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
          const catalog::Relation& relation)
      : connection_(connection),
        spec_(spec),
        shape_(shape),
        relation_(relation),
        table_(spec.name.text()),
        outcome_(outcome_below_cursor(spec)) {}

  std::vector<Advice> all(bool has_entity) && {
    if (shape_.cursor) {
      const Column& cursor = *shape_.cursor;
      const ColumnSource source = source_of(connection_, shape_, cursor);
      on_origin();
      on_cursor(cursor, source);
      on_maximum(cursor, source);
      if (shape_.sequence) on_sequence(catalog::sequence(connection_, *shape_.sequence));
      // A sweep finds changes in no order anyway.
      if (!spec_.keeps_copy || has_entity) on_ties(cursor, source);
    } else if (!spec_.keeps_copy && relation_.analyzed_rows >= many_keys_to_compare) {
      add("name",
          fmt::format("{} has about {} rows and no cursor, so every poll has the server read all their keys",
                      table_, relation_.analyzed_rows),
          "name an indexed column that a sequence or now() fills as the cursor", "or keep interval long");
    }
    // A view has no primary key, however well its table is keyed.
    const bool is_view = shape_.relkind == 'v' || shape_.relkind == 'm';
    if (is_view && shape_.key.empty() && !shape_.cursor_is_unique) {
      add("name",
          fmt::format("{} has no key, so its rows are known by their content, and the newest fire again when "
                      "that changes",
                      table_),
          "name the columns that identify a row, as in key = [\"id\"]");
    }
    on_locks();
    if (shape_.is_table()) on_key();
    if (shape_.relkind != 'f') on_indexes();
    return std::move(advice_);
  }

 private:
  void on_locks() {
    const LockCost& cost = shape_.lock_cost;
    if (!cost.is_high() || cost.locks <= cost.allowance()) return;
    const std::int64_t sessions = cost.capacity / cost.per_session;
    const std::int64_t enough = (cost.locks * cost.capacity / cost.allowance() + sessions - 1) / sessions;
    add("name",
        fmt::format(
            "{} has {} partitions or other parts, so a statement may have to plan for them all, and take "
            "{} of the {} locks that the server has room for; such polls run one at a time",
            table_, cost.tables - 1, cost.locks, cost.capacity),
        "make the column that it is partitioned by the cursor, or lengthen interval",
        fmt::format("or keep fewer partitions; max_locks_per_transaction = {} would leave ample room",
                    enough));
  }

  void on_origin() {
    const std::string fix =
        "poll the database where the rows are written, or raise lookback above the longest delay";
    if (relation_.has_foreign_part) {
      add("name",
          fmt::format(
              "{} is a foreign table: its writers cannot be seen from here, so rows that commit late {}",
              table_, outcome_),
          fix);
    }
    if (shape_.relkind == 'm') {
      add("name",
          fmt::format("{} is a materialized view: a row that commits late appears at a later refresh, and "
                      "such rows {}",
                      table_, outcome_),
          "poll the table behind it, raise lookback above the time between refreshes, or watch it without a "
          "cursor");
    }
    if (relation_.is_replication_target) {
      add("name",
          fmt::format("{} is filled by logical replication: its writers cannot be seen from here, so rows "
                      "that commit late {}",
                      table_, outcome_),
          fix);
    }
  }

  void on_cursor(const Column& cursor, const ColumnSource& source) {
    // A view's columns all read as nullable.
    if (cursor.nullable && shape_.is_table()) {
      add("cursor", named(cursor) + " may be NULL, and a poll does not see such rows",
          alter(cursor, "SET NOT NULL"));
    }
    if (cursor.kind == CursorKind::timestamp) {
      add("cursor",
          fmt::format("{} has no time zone and is read as {}; rows written in a zone east of that wait for "
                      "their time, and those from the west {}",
                      named(cursor), shape_.timezone, outcome_),
          "set the job's timezone to the writers', or " + alter(cursor, "TYPE timestamptz"));
    }
    if (source.default_mentions("statement_timestamp()")) {
      add("cursor",
          fmt::format(
              "{} defaults to statement_timestamp(), which can be older than its transaction; such rows {}",
              named(cursor), outcome_),
          alter(cursor, "SET DEFAULT now()"));
    }
    const bool is_uuid = cursor.type.name.name() == "uuid" || source.default_mentions("uuid");
    if (is_uuid && !source.default_mentions("v7")) {
      add("cursor",
          fmt::format("{} is a uuid; unless its values rise with time, most new rows {}", named(cursor),
                      outcome_),
          use_filled_column(), do_without_cursor());
    } else if (source.kind == ColumnSource::Kind::application && !relation_.is_replication_target &&
               !relation_.has_foreign_part) {
      add("cursor",
          fmt::format(
              "the database does not fill {}, so a writer may give a value below one that was already "
              "read; such rows {}",
              named(cursor), outcome_),
          use_filled_column(), do_without_cursor());
    }
  }

  void on_maximum(const Column& cursor, const ColumnSource& source) {
    if (cursor.kind != CursorKind::integer && cursor.kind != CursorKind::numeric) return;
    const bool is_small = relation_.bytes > 0 && relation_.bytes <= bytes_cheap_to_sort;
    if (relation_.has_foreign_part ||
        !(is_small || catalog::has_index_on(connection_, spec_, shape_, {cursor})))
      return;
    const auto values = catalog::highest_numbers(connection_, spec_, cursor);
    if (values.empty()) return;
    const std::string& maximum = values[0];
    const auto harm = [&](const std::string& comparison) {
      return fmt::format("the maximum of {} is {}, {}; new rows below it {}", named(cursor), maximum,
                         comparison, outcome_);
    };
    const auto others = highest_below_strays(values);
    const std::string gap = "far above its other values, which end at " + others.value_or("");
    const std::string renumber = "renumber or delete the stray rows, then run `rowcall reset`";
    // A default may compute its value from the sequence's, and then the two cannot be compared.
    if (!shape_.sequence || !source.default_sql.starts_with("nextval(")) {
      if (others) add("cursor", harm(gap), renumber, do_without_cursor());
      return;
    }

    // The sequence is read after the rows, so that it has reached every value that was drawn from it.
    const catalog::Sequence sequence = catalog::sequence(connection_, *shape_.sequence);
    if (sequence.increment < 0) return;
    const std::string advance = fmt::format("SELECT setval({}, {});", sequence.sql_literal, maximum);
    if (sequence.last_value) {
      // An application may hand out the values between two of the sequence's.
      const long double next =
          static_cast<long double>(*sequence.last_value) + static_cast<long double>(sequence.increment);
      if (as_number(maximum) < next) return;
      add("cursor", harm(fmt::format("but sequence {} is at {}", sequence.sql_name, *sequence.last_value)),
          advance, "or " + renumber);
    } else if (others) {
      // Unseen, the sequence may be ahead, and must not be set back.
      add("cursor", harm(gap),
          fmt::format("SELECT setval({0}, greatest({1}, nextval({0})));", sequence.sql_literal, maximum),
          fmt::format("or {}; with SELECT on sequence {}, check can tell whether it is behind", renumber,
                      sequence.sql_name));
    }
  }

  void on_sequence(const catalog::Sequence& sequence) {
    const auto add_about = [&](const std::string& setting, std::string_view harm, std::string_view change) {
      add("cursor", fmt::format("sequence {} has {}, so {}", sequence.sql_name, setting, harm),
          fmt::format("ALTER SEQUENCE {} {};", sequence.sql_name, change),
          "or use a timestamp as the cursor");
    };
    if (sequence.cache > 1) {
      add_about(fmt::format("CACHE {}", sequence.cache),
                "sessions draw values out of order; rows with the lower ones " + outcome_, "CACHE 1");
    }
    if (sequence.increment > 1) {
      add_about(
          fmt::format("INCREMENT {}", sequence.increment),
          "applications may hand out ids from blocks of their own; rows from the lower blocks " + outcome_,
          "INCREMENT 1");
    }
    if (sequence.increment < 0) {
      add("cursor", fmt::format("sequence {} counts down, so new rows {}", sequence.sql_name, outcome_),
          "use a timestamp as the cursor", do_without_cursor());
    }
    if (sequence.cycles) add_about("CYCLE", "the cursor stops rising when it wraps", "NO CYCLE");
  }

  // Rows with the same cursor value are read in the order of their key, or of a hash if there is none.
  void on_ties(const Column& cursor, const ColumnSource& source) {
    if (!shape_.is_table() || shape_.cursor_is_unique || !cursor.kind || !is_clock(*cursor.kind)) return;
    if (source.keeps_microseconds && source.default_mentions("clock_timestamp()")) return;
    std::vector<Column> rest = shape_.key;
    std::erase_if(rest, [&](const Column& column) { return column.name == cursor.name; });
    if (rest.empty() && !shape_.key.empty()) return;
    if (std::ranges::any_of(rest, [&](const Column& column) { return may_rise(column); })) return;

    const std::string message = fmt::format(
        "ties in {} have no order: rows that share a value, as those of one transaction do, arrive {}, not "
        "as "
        "they were written",
        named(cursor), rest.empty() ? "shuffled" : "sorted by " + sql_names(rest));
    const auto other = filled_column();
    const std::string by_sequence = other && other->kind == CursorKind::integer
                                        ? use_as_cursor(*other)
                                        : "add a bigserial column, and make it the cursor";
    if (source.kind == ColumnSource::Kind::clock && source.keeps_microseconds &&
        cursor.kind == CursorKind::timestamptz) {
      add("cursor", message, alter(cursor, "SET DEFAULT clock_timestamp()"), "or " + by_sequence);
    } else {
      add("cursor", message, by_sequence);
    }
  }

  // A number in a key is taken for an id or a version.
  bool may_rise(const Column& column) const {
    if (column.kind && column.kind != CursorKind::text) return true;
    const ColumnSource source = source_of(connection_, shape_, column);
    return source.default_mentions("v7") || source.default_mentions("ulid");
  }

  // Another column that the database fills. A job with a copy has its cursor for the sake of updates.
  std::optional<Column> filled_column() const {
    if (spec_.keeps_copy) return std::nullopt;
    const auto best = likeliest_cursor(connection_, spec_, shape_);
    if (!best || best->is_guess || best->column.name == spec_.cursor) return std::nullopt;
    return best->column;
  }

  static std::string use_as_cursor(const Column& column) {
    return fmt::format("make {} the cursor, which the database fills", column.name.text());
  }

  std::string use_filled_column() const {
    const auto other = filled_column();
    return other ? use_as_cursor(*other)
                 : "use a column that a sequence or now() fills, and that writers leave out";
  }

  std::string do_without_cursor() const {
    return shape_.key.empty() ? "" : "or remove cursor, so that every poll compares the whole table";
  }

  std::string named(const Column& cursor) const {
    return fmt::format("cursor \"{}\" of {}", cursor.name.name(), table_);
  }

  void on_key() {
    if (shape_.key.empty()) return;
    if (!shape_.key_is_unique) {
      add("key",
          fmt::format("nothing keeps the key of {} unique, and rows that share a key count as one", table_),
          create_index("UNIQUE ", shape_.key));
    }
    for (const auto& column : shape_.key) {
      if (!column.nullable) continue;
      add("key",
          fmt::format("key column \"{}\" of {} may be NULL, which is an error when it is polled",
                      column.name.name(), table_),
          alter(column, "SET NOT NULL"));
    }
  }

  void on_indexes() {
    if (shape_.cursor) {
      std::vector<Column> order{*shape_.cursor};
      for (const auto& column : shape_.key) {
        if (!shape_.cursor_is_unique && column.name != shape_.cursor->name) order.push_back(column);
      }
      want_index("cursor", order, "polls scan or sort it");
    }
    // A stored table with no unique index on its key has just been told to make one.
    if ((spec_.keeps_copy || !shape_.cursor) && (shape_.key_is_unique || !shape_.is_table())) {
      want_index("key", shape_.key, "each step of a sweep sorts it");
    }
  }

  void want_index(const char* key, const std::vector<Column>& order, std::string_view harm) {
    if (catalog::has_index_on(connection_, spec_, shape_, order)) return;
    add(key, fmt::format("{} has no index on ({}), so {}", table_, sql_names(order), harm),
        shape_.relkind == 'v' ? "index those columns in the table behind the view" : create_index("", order));
  }

  std::string create_index(std::string_view kind, const std::vector<Column>& columns) const {
    // A partitioned table cannot be indexed concurrently.
    return fmt::format("CREATE {}INDEX {}ON {} ({});", kind, shape_.relkind == 'p' ? "" : "CONCURRENTLY ",
                       relation_.sql_name, sql_names(columns));
  }

  std::string alter(const Column& column, std::string_view change) const {
    return fmt::format("ALTER TABLE {} ALTER {} {};", relation_.sql_name, sql_names({column}), change);
  }

  std::string sql_names(const std::vector<Column>& columns) const {
    return catalog::sql_names(connection_, identifiers_of(columns));
  }

  void add(const char* key, std::string message, std::string fix, std::string other_fix = {}) {
    advice_.push_back({key, std::move(message), std::move(fix), std::move(other_fix)});
  }

  pg::Connection& connection_;
  const TableSpec& spec_;
  const TableShape& shape_;
  const catalog::Relation& relation_;
  std::string table_;
  std::string outcome_;
  std::vector<Advice> advice_;
};

}  // namespace

std::string outcome_below_cursor(const TableSpec& spec) {
  if (spec.keeps_copy || spec.sweep_rows == INT64_MAX || (spec.sweep_rows && spec.folds_older_rows))
    return "arrive late, with the next sweep";
  if (!spec.sweep_rows) return "are lost, since sweep = false";
  return fmt::format("arrive late, with the next sweep of the newest {} rows", *spec.sweep_rows);
}

std::vector<Advice> advice_on(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                              const catalog::Relation& relation, bool has_entity) {
  return Adviser(connection, spec, shape, relation).all(has_entity);
}

std::vector<std::string> grants_for(const catalog::Relation& relation, const std::string& sql_role) {
  return {fmt::format("GRANT USAGE ON SCHEMA {} TO {};", relation.sql_schema, sql_role),
          fmt::format("GRANT SELECT ON {} TO {};", relation.sql_name, sql_role)};
}

}  // namespace rowcall
