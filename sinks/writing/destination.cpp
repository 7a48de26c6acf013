#include "sinks/writing/destination.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/pg/read_only.hpp"
#include "sinks/registry.hpp"
#include "sinks/writing/receipts.hpp"

namespace rowcall::writing {
namespace {

pg::Database read_database(Section& section, const std::vector<pg::Database>& databases) {
  const pg::Database* only = pg::default_database(databases);
  if (!section.has("database") && only != nullptr) return *only;
  if (!section.require("database", "name a [databases.NAME] whose role may write")) return {};
  const pg::Database* named = database_for(section, databases);
  return named != nullptr ? *named : pg::Database();
}

}  // namespace

// clang-format off
SettingKeys writing_keys(const SettingKeys& own) {
  using namespace forms;
  SettingKeys keys{
      {"database", text(),
       "Where to write. Give it a role of its own, so that the polling role stays read-only. Default: the "
       "only one."},
      {"receipts", text(), "A table that makes each event's write happen [once](#receipts)."}};
  keys.insert(keys.end(), own.begin(), own.end());
  return keys;
}
// clang-format on

Destination Destination::parse(const SinkInput& input) {
  const auto& settings = input.settings;
  auto database = read_database(input.section, input.databases);
  database.timeout = std::min(database.timeout, settings.timeout);
  return {settings.name,       settings.place,
          std::move(database), input.section.parsed("receipts", pg::QualifiedName::parse),
          settings.timeout,    settings.concurrency};
}

Problem Destination::problem(const Place& where, std::string_view message, std::string hint) const {
  return {Problem::Severity::error, where, fmt::format("sink \"{}\": {}", sink, message), std::move(hint)};
}

std::vector<Problem> Destination::check(
    const std::function<void(pg::Connection&, std::vector<Problem>&)>& more) const {
  std::vector<Problem> problems;
  try {
    pg::Connection connection(database);
    if (pg::is_read_only(connection)) {
      problems.push_back(problem(place, fmt::format("database \"{}\" is read-only", database.name),
                                 "name a database on the primary, whose role may write"));
    }
    if (receipts) {
      if (const auto error = check_receipts(connection, *receipts)) {
        problems.push_back(problem(place, error->what(), error->hint()));
      }
    }
    more(connection, problems);
  } catch (const Error& error) {
    problems.push_back(problem(place, error.reveal(), error.hint()));
  }
  return problems;
}

std::optional<pg::Failure> planning_failure(pg::Connection& connection, const pg::Sql& statement) {
  try {
    pg::read(connection, pg::Sql("EXPLAIN ") << statement, pg::Access::read_filtered);
  } catch (const pg::Failure& failure) {
    if (failure.kind() != pg::Failure::Kind::refused) throw;
    // Any other class may be the doing of the made-up values.
    if (failure.blames_statement()) return failure;
  }
  return std::nullopt;
}

std::string full_grant(pg::Connection& connection, const pg::QualifiedName& table) {
  const pg::Rows role = pg::read(connection, pg::Sql("SELECT current_user"));
  return fmt::format("GRANT SELECT, INSERT, UPDATE, DELETE ON {} TO {};", table.quoted(),
                     pg::Identifier::from_catalog(role.view(0, 0)).quoted());
}

}  // namespace rowcall::writing
