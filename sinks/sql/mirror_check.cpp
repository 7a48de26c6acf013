#include "sinks/sql/mirror_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "core/text.hpp"
#include "sinks/sql/mirror_statements.hpp"
#include "sinks/sql/rounding.hpp"
#include "sinks/sql/target_ddl.hpp"

namespace rowcall::sql {
namespace {

// A trigger that is enabled ALWAYS is meant to fire for a replica's writes too.
constexpr pg::Literal ordinary_triggers_sql = R"(
SELECT DISTINCT g.tgname FROM named, pg_catalog.pg_trigger g
WHERE g.tgrelid IN (SELECT named.oid UNION SELECT relid FROM pg_catalog.pg_partition_tree(named.oid))
  AND NOT g.tgisinternal AND g.tgenabled = 'O' ORDER BY 1)";

std::vector<std::string> columns_left_out(const MirrorStatements& statements,
                                          std::vector<std::string> columns) {
  std::erase_if(columns, [&](const std::string& name) { return statements.place_of(name).has_value(); });
  return columns;
}

std::vector<std::string> columns_left_empty(const MirrorTarget& target,
                                            const std::vector<std::string>& given) {
  std::vector<std::string> names;
  for (const TargetColumn& column : target.columns) {
    if (column.is_not_null && !column.has_default && std::ranges::count(given, column.name.name()) == 0)
      names.push_back(column.name.name());
  }
  return names;
}

class MirrorCheck {
 public:
  MirrorCheck(const writing::Destination& destination, const Place& place)
      : destination_(destination), place_(place) {}

  std::vector<Problem> run(const MirrorName& name, const SinkUse& use) const {
    if (use.tables.empty()) return {destination_.problem(place_, "mirror needs a job with a table")};
    if (use.has_imports)
      return {destination_.problem(place_, "a mirror would miss the rows of an import",
                                   "take out import_threshold")};
    std::vector<Problem> problems;
    std::map<std::string, std::vector<const SinkUse::Table*>> by_target;
    for (const SinkUse::Table& table : use.tables)
      by_target[name.target_of(table.origin.table).text()].push_back(&table);
    if (by_target.size() < use.tables.size() || (name.is_one_table() && use.tables.front().stands_for_many)) {
      problems.push_back(warning("rows of several tables that have the same key overwrite each other",
                                 "make sure that their keys differ"));
    }
    pg::Connection connection(destination_.database);
    pg::Connection source_connection(*use.database);
    TargetDdl ddl(source_connection, connection);
    try {
      const bool as_replica = may_write_as_replica(connection);
      for (const auto& [text, sources] : by_target) {
        const auto target =
            describe(connection, pg::QualifiedName::parse(text), *sources.front(), ddl, problems);
        if (!target) continue;
        if (target->has_triggers && !as_replica) check_triggers(connection, *target, problems);
        for (const SinkUse::Table* source : sources) {
          // A pattern may match thousands of tables that are built alike.
          if (source != sources.front() && source->columns == sources.front()->columns &&
              source->origin.key == sources.front()->origin.key)
            continue;
          check_columns(*target, *source, problems);
          check_types(
              *target,
              MirrorTarget::describe(source_connection, pg::QualifiedName::parse(source->origin.table)),
              *source, problems);
          check_statements(connection, *target, *source, use.has_deletes, problems);
        }
      }
    } catch (const pg::Failure& failure) {
      // The sink's own check() tells of a database that is not there.
      if (failure.kind() == pg::Failure::Kind::refused)
        problems.push_back(destination_.problem(place_, failure.reveal(), failure.hint()));
    }
    return problems;
  }

 private:
  Problem warning(std::string_view message, std::string hint) const {
    Problem problem = destination_.problem(place_, message, std::move(hint));
    problem.severity = Problem::Severity::warning;
    return problem;
  }

  std::optional<MirrorTarget> describe(pg::Connection& connection, const pg::QualifiedName& name,
                                       const SinkUse::Table& source, TargetDdl& ddl,
                                       std::vector<Problem>& problems) const try {
    return MirrorTarget::describe(connection, name);
  } catch (const pg::Failure& failure) {
    if (!failure.blames_statement() || failure.is(pg::Cause::no_right)) throw;
    problems.push_back(destination_.problem(place_,
                                            fmt::format("relation \"{}\" does not exist", name.text()),
                                            ddl.statements_for(source, name)));
    return std::nullopt;
  }

  void check_triggers(pg::Connection& connection, const MirrorTarget& target,
                      std::vector<Problem>& problems) const {
    const auto answers = pg::read_all(
        connection,
        {pg::Sql("WITH named(oid) AS (SELECT ")
             << pg::number(target.oid) << "::oid)" << ordinary_triggers_sql,
         pg::Sql("SELECT current_user, pg_catalog.current_setting('server_version_num')::int >= 150000")});
    std::vector<std::string> names;
    names.reserve(answers[0].size());
    for (int row = 0; row < answers[0].size(); ++row) names.push_back(answers[0].text(row, 0));
    if (names.empty()) return;
    const std::string role = pg::Identifier::from_catalog(answers[1].view(0, 0)).quoted();
    problems.push_back(warning(
        fmt::format(
            "these triggers of {} fire for mirrored rows, and may change their values or repeat what the "
            "source's triggers have done: {}",
            target.name.text(), quoted_list(names, "and")),
        fmt::format("to write past them, {}; or mark a trigger that is meant to fire with ALTER TABLE {} "
                    "ENABLE ALWAYS TRIGGER {};",
                    answers[1].flag(0, 1)
                        ? fmt::format("GRANT SET ON PARAMETER session_replication_role TO {}", role)
                        : fmt::format("ALTER ROLE {} SET session_replication_role = replica", role),
                    target.name.quoted(), pg::Identifier::from_catalog(names.front()).quoted())));
  }

  void check_columns(const MirrorTarget& target, const SinkUse::Table& source,
                     std::vector<Problem>& problems) const {
    if (const auto names = columns_left_out(MirrorStatements(target), source.columns); !names.empty()) {
      problems.push_back(
          warning(fmt::format("{} lacks these columns of {}, which are left out: {}", target.name.text(),
                              source.origin.table, quoted_list(names, "and")),
                  "add them, or leave them out of the job's columns"));
    }
    if (const auto names = columns_left_empty(target, source.columns); !names.empty()) {
      problems.push_back(destination_.problem(
          place_,
          fmt::format("{} needs a value for {}, which the rows of {} do not have", target.name.text(),
                      quoted_list(names, "and"), source.origin.table),
          "set a default, or drop NOT NULL"));
    }
  }

  void check_types(const MirrorTarget& target, const MirrorTarget& described_source,
                   const SinkUse::Table& source, std::vector<Problem>& problems) const {
    const MirrorStatements statements(target);
    for (const TargetColumn& given : described_source.columns) {
      const auto place = statements.place_of(given.name.name());
      if (!place || std::ranges::count(source.columns, given.name.name()) == 0) continue;
      const TargetColumn& kept = target.columns[*place];
      if (kept.is_generated() || !type_without_rounding(given.type, kept.type)) continue;
      problems.push_back(warning(
          fmt::format("a row fails if {} would round its \"{}\", which is {} there and {} in {}",
                      target.name.text(), given.name.name(), kept.type, given.type, source.origin.table),
          fmt::format("ALTER TABLE {} ALTER {} TYPE {};", target.name.quoted(), given.name.quoted(),
                      given.type)));
    }
  }

  // The statements are planned for a made-up row, whose values the server does not look at.
  void check_statements(pg::Connection& connection, const MirrorTarget& target, const SinkUse::Table& source,
                        bool has_deletes, std::vector<Problem>& problems) const {
    Json::Object values;
    for (const std::string& name : source.columns) values.emplace_back(name, 0);
    const std::string json = Json(std::move(values)).dump();
    const MirrorStatements statements(target);
    for (const bool is_delete : {false, true}) {
      if (is_delete && !has_deletes) return;
      MirrorRow row;
      try {
        row = statements.fit(json, source.origin.key, is_delete);
      } catch (const Error& error) {
        return problems.push_back(destination_.problem(place_, error.reveal(), error.hint()));
      }
      for (const pg::Sql& statement : statements.write(std::array{&std::as_const(row)})) {
        const auto failure = writing::planning_failure(connection, statement);
        if (!failure) continue;
        problems.push_back(explain(connection, target, *failure, source.origin.key));
        if (!failure->is(pg::Cause::bad_column_reference)) return;
      }
    }
  }

  Problem explain(pg::Connection& connection, const MirrorTarget& target, const pg::Failure& failure,
                  const std::vector<std::string>& key) const {
    if (failure.is(pg::Cause::bad_column_reference)) {
      std::string columns;
      for (const std::string& name : key)
        columns += (columns.empty() ? "" : ", ") + pg::Identifier::from_catalog(name).quoted();
      return destination_.problem(
          place_,
          fmt::format("{} has no unique index on the job's key, {}", target.name.text(),
                      quoted_list(key, "and")),
          fmt::format("CREATE UNIQUE INDEX ON {} ({});", target.name.quoted(), columns));
    }
    return destination_.problem(
        place_, failure.reveal(),
        failure.is(pg::Cause::no_right) ? writing::full_grant(connection, target.name) : failure.hint());
  }

  const writing::Destination& destination_;
  const Place& place_;
};

}  // namespace

std::vector<Problem> check_mirror(const writing::Destination& destination, const MirrorName& name,
                                  const Place& place, const SinkUse& use) {
  return MirrorCheck(destination, place).run(name, use);
}

}  // namespace rowcall::sql
