#include "agent/check/advice.hpp"

#include <fmt/core.h>

#include "cursor/row_sql.hpp"

namespace rowcall {
namespace {

bool mentions(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

class Adviser {
 public:
  Adviser(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
          const catalog::Relation& relation)
      : connection_(connection), spec_(spec), shape_(shape), relation_(relation), table_(spec.name.text()) {}

  std::vector<Advice> all() && {
    on_origin();
    if (shape_.cursor) on_cursor(*shape_.cursor);
    if (shape_.sequence) on_sequence(catalog::sequence(connection_, *shape_.sequence));
    // A view has no primary key, however well its table is keyed.
    const bool is_view = shape_.relkind == 'v' || shape_.relkind == 'm';
    if (is_view && shape_.key.empty() && !shape_.cursor_is_unique) {
      add("name",
          fmt::format("{} has no key, so its rows are known by their content, and the newest fire again when "
                      "that changes",
                      table_),
          "name the columns that identify a row, as in key = [\"id\"]");
    }
    if (shape_.is_table()) on_key();
    if (shape_.relkind != 'f') on_indexes();
    return std::move(advice_);
  }

 private:
  void on_origin() {
    if (!shape_.cursor) return;
    const std::string fix =
        "poll the database where the rows are written, or raise lookback above the longest delay";
    if (relation_.has_foreign_part) {
      add("name",
          fmt::format("{} is a foreign table: its writers cannot be seen from here, so a row that commits "
                      "late can be missed",
                      table_),
          fix);
    }
    if (shape_.relkind == 'm') {
      add("name",
          fmt::format("{} is a materialized view: a row that commits late appears at a later refresh, and "
                      "can be missed",
                      table_),
          "poll the table behind it, raise lookback above the time between refreshes, or watch it without a "
          "cursor");
    }
    if (relation_.is_replication_target) {
      add("name",
          fmt::format("{} is filled by logical replication: its writers cannot be seen from here, so a row "
                      "that commits late can be missed",
                      table_),
          fix);
    }
  }

  void on_cursor(const Column& cursor) {
    const std::string subject = fmt::format("cursor \"{}\" of {}", cursor.name.name(), table_);
    const std::string initial = catalog::default_of(connection_, shape_, cursor);
    // A view's columns all read as nullable.
    if (cursor.nullable && shape_.is_table()) {
      add("cursor", subject + " may be NULL, and a poll does not see such rows",
          alter(cursor, "SET NOT NULL"));
    }
    if (cursor.kind == CursorKind::timestamp) {
      add("cursor",
          fmt::format(
              "{} has no time zone and is read as {}; rows written in another zone come late or are missed",
              subject, shape_.timezone),
          "set the job's timezone to the writers', or " + alter(cursor, "TYPE timestamptz"));
    }
    if (mentions(initial, "statement_timestamp()")) {
      add("cursor",
          subject +
              " defaults to statement_timestamp(), which can be older than its transaction, so rows can be "
              "missed",
          alter(cursor, "SET DEFAULT now()"));
    }
    const bool is_uuid = cursor.type.name.name() == "uuid" || mentions(initial, "uuid");
    if (is_uuid && !mentions(initial, "v7")) {
      add("cursor", subject + " is a uuid; unless its values rise with time, most new rows are missed",
          "use a column that is fed by a sequence or by now()");
    }
  }

  void on_sequence(const catalog::Sequence& sequence) {
    const auto add_about = [&](const std::string& setting, std::string_view harm, std::string_view change) {
      add("cursor", fmt::format("sequence {} has {}, so {}", sequence.sql_name, setting, harm),
          fmt::format("ALTER SEQUENCE {} {}; or use a timestamp as the cursor", sequence.sql_name, change));
    };
    if (sequence.cache > 1) {
      add_about(fmt::format("CACHE {}", sequence.cache),
                "sessions draw values out of order and rows can be missed", "CACHE 1");
    }
    if (sequence.increment > 1) {
      add_about(fmt::format("INCREMENT {}", sequence.increment),
                "applications may hand out ids from blocks of their own and rows can be missed",
                "INCREMENT 1");
    }
    if (sequence.increment < 0) {
      add("cursor", fmt::format("sequence {} counts down, so new rows are missed", sequence.sql_name),
          "use a timestamp as the cursor");
    }
    if (sequence.cycles) add_about("CYCLE", "the cursor stops rising when it wraps", "NO CYCLE");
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
    if (spec_.keeps_copy && (shape_.key_is_unique || !shape_.is_table())) {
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

  void add(const char* key, std::string message, std::string fix) {
    advice_.push_back({key, std::move(message), std::move(fix)});
  }

  pg::Connection& connection_;
  const TableSpec& spec_;
  const TableShape& shape_;
  const catalog::Relation& relation_;
  std::string table_;
  std::vector<Advice> advice_;
};

}  // namespace

std::vector<Advice> advice_on(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                              const catalog::Relation& relation) {
  return Adviser(connection, spec, shape, relation).all();
}

std::vector<std::string> grants_for(const catalog::Relation& relation, const std::string& sql_role) {
  return {fmt::format("GRANT USAGE ON SCHEMA {} TO {};", relation.sql_schema, sql_role),
          fmt::format("GRANT SELECT ON {} TO {};", relation.sql_name, sql_role)};
}

}  // namespace rowcall
