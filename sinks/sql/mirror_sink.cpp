#include "sinks/sql/mirror_sink.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.hpp"
#include "sinks/sql/mirror_sender.hpp"

namespace rowcall::sql {
namespace {

constexpr std::size_t rows_per_page = 5000;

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

class MirrorSink final : public Sink {
 public:
  MirrorSink(writing::Destination destination, pg::QualifiedName table, Place place)
      : destination_(std::move(destination)), table_(std::move(table)), place_(std::move(place)) {}

  Traits traits() const override { return {.events_per_try = rows_per_page, .keeps_latest = true}; }
  const pg::Database* writes_to() const override { return &destination_.database; }

  void render(Scope& scope, Message& message) const override {
    const Event& event = scope.event();
    if (event.kind == EventKind::import || event.kind == EventKind::schedule)
      throw Error(fmt::format("an event of the kind \"{}\" has no row to mirror", name_of(event.kind)));
    if (scope.columns_part() == Scope::Part::row) {
      message.body = event.row;
    } else {
      message.body = scope.rechecked().trigger_data_text();
    }
  }

  std::unique_ptr<Channel> open(SinkHost& host) const override {
    return channel_of(destination_.concurrency,
                      [this, &host] { return std::make_unique<MirrorSender>(destination_, table_, host); });
  }

  std::string preview(const Message& message, SinkHost& host) const override {
    if (host.is_offline()) {
      const bool is_delete = message.event->kind == EventKind::remove;
      return fmt::format("{} {}\n{}", is_delete ? "delete from" : "upsert into", table_.text(), message.body);
    }
    pg::Connection connection(destination_.database);
    const MirrorTarget target = MirrorTarget::describe(connection, table_);
    const MirrorStatements statements(target);
    const std::vector<std::string>& key = message.event->origin->key;
    const MirrorRow row = statements.fit(message.body, key, message.event->kind == EventKind::remove);
    std::string text = fmt::format("{} {}, by {}\n", row.is_delete ? "delete from" : "upsert into",
                                   table_.text(), quoted_list(key, "and"));
    std::vector<std::string> lacking;
    const Json values = Json::parse(message.body);
    for (const auto& [name, value] : values.members()) {
      const auto place = statements.place_of(name);
      if (!place) lacking.push_back(name);
      if (place && row.has_column[*place]) text += fmt::format("  {} = {}\n", name, value.dump());
    }
    if (!row.is_delete && !lacking.empty())
      text += fmt::format("left out: {}\n", quoted_list(lacking, "and"));
    return text;
  }

  std::vector<Problem> check() const override {
    return destination_.check([this](pg::Connection& connection, std::vector<Problem>& problems) {
      try {
        MirrorTarget::describe(connection, table_);
      } catch (const pg::Failure& failure) {
        problems.push_back(destination_.problem(
            place_, failure.reveal(),
            failure.is(pg::Cause::missing_table) ? "create it; rowcall creates no table" : failure.hint()));
      }
    });
  }

  std::vector<Problem> check_use(const SinkUse& use) const override {
    if (use.tables.empty()) return {destination_.problem(place_, "mirror needs a job with a table")};
    if (use.has_imports)
      return {destination_.problem(place_, "a mirror would miss the rows of an import",
                                   "take out import_threshold")};
    std::vector<Problem> problems;
    const auto is_of_pattern = [](const SinkUse::Table& table) { return table.stands_for_many; };
    if (use.tables.size() > 1 || std::ranges::any_of(use.tables, is_of_pattern)) {
      problems.push_back(
          destination_.problem(place_, "rows of several tables that have the same key overwrite each other",
                               "make sure that their keys differ"));
      problems.back().severity = Problem::Severity::warning;
    }
    try {
      pg::Connection connection(destination_.database);
      const MirrorTarget target = MirrorTarget::describe(connection, table_);
      for (const SinkUse::Table& source : use.tables) {
        check_columns(target, source, problems);
        check_statements(connection, target, source, use.has_deletes, problems);
      }
    } catch (const pg::Failure&) {
      return problems;  // check() tells of a database or a table that is not there.
    }
    return problems;
  }

 private:
  void check_columns(const MirrorTarget& target, const SinkUse::Table& source,
                     std::vector<Problem>& problems) const {
    if (const auto names = columns_left_out(MirrorStatements(target), source.columns); !names.empty()) {
      problems.push_back(
          destination_.problem(place_,
                               fmt::format("{} lacks these columns of {}, which are left out: {}",
                                           table_.text(), source.origin.table, quoted_list(names, "and")),
                               "add them, or leave them out of the job's columns"));
      problems.back().severity = Problem::Severity::warning;
    }
    if (const auto names = columns_left_empty(target, source.columns); !names.empty()) {
      problems.push_back(
          destination_.problem(place_,
                               fmt::format("{} needs a value for {}, which the rows of {} do not have",
                                           table_.text(), quoted_list(names, "and"), source.origin.table),
                               "set a default, or drop NOT NULL"));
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
        problems.push_back(explain(connection, *failure, source.origin.key));
        if (!failure->is(pg::Cause::bad_column_reference)) return;
      }
    }
  }

  Problem explain(pg::Connection& connection, const pg::Failure& failure,
                  const std::vector<std::string>& key) const {
    if (failure.is(pg::Cause::bad_column_reference)) {
      std::string columns;
      for (const std::string& name : key)
        columns += (columns.empty() ? "" : ", ") + pg::Identifier::from_catalog(name).quoted();
      return destination_.problem(
          place_,
          fmt::format("{} has no unique index on the job's key, {}", table_.text(), quoted_list(key, "and")),
          fmt::format("CREATE UNIQUE INDEX ON {} ({});", table_.quoted(), columns));
    }
    return destination_.problem(
        place_, failure.reveal(),
        failure.is(pg::Cause::no_right) ? writing::full_grant(connection, table_) : failure.hint());
  }

  writing::Destination destination_;
  pg::QualifiedName table_;
  Place place_;
};

}  // namespace

std::unique_ptr<Sink> mirror_sink(writing::Destination destination, pg::QualifiedName table, Place place) {
  return std::make_unique<MirrorSink>(std::move(destination), std::move(table), std::move(place));
}

}  // namespace rowcall::sql
