#include "sinks/writing/receipts.hpp"

#include <fmt/core.h>

#include "sinks/writing/destination.hpp"

namespace rowcall::writing {
namespace {

using pg::Param;
using pg::Sql;

constexpr int pruned_at_once = 10'000;

Sql claim_statement(const pg::QualifiedName& table, const std::string& event_id, const std::string& action) {
  return Sql("INSERT INTO ") << table << " (event_id, action, written_at) VALUES (" << Param{event_id} << ", "
                             << Param{action}
                             << ", pg_catalog.now()) ON CONFLICT (event_id, action) DO NOTHING";
}

Sql prune_statement(const pg::QualifiedName& table) {
  return Sql("DELETE FROM ") << table << " WHERE (event_id, action) IN (SELECT event_id, action FROM "
                             << table << " WHERE written_at < pg_catalog.now() - interval '30 days' LIMIT "
                             << Param{std::to_string(pruned_at_once)} << ")";
}

}  // namespace

bool claim_receipt(pg::Transaction& transaction, const pg::QualifiedName& table, const std::string& event_id,
                   const std::string& action) {
  return transaction.query(claim_statement(table, event_id, action)).affected() == 1;
}

bool prune_receipts(pg::Connection& connection, const pg::QualifiedName& table) {
  pg::Transaction transaction(connection, pg::Access::write);
  const auto deleted = transaction.query(prune_statement(table)).affected();
  transaction.commit();
  return deleted == pruned_at_once;
}

std::optional<Error> check_receipts(pg::Connection& connection, const pg::QualifiedName& table) {
  auto failure = planning_failure(connection, claim_statement(table, "", ""));
  if (!failure) failure = planning_failure(connection, prune_statement(table));
  if (!failure) return std::nullopt;
  const auto role = pg::Identifier::from_catalog(pg::read(connection, Sql("SELECT current_user")).view(0, 0));
  const auto grant = fmt::format("GRANT SELECT, INSERT, DELETE ON {} TO {};", table.quoted(), role.quoted());
  const auto ddl = fmt::format(
      "CREATE TABLE {0} (event_id text, action text, written_at timestamptz NOT NULL, "
      "PRIMARY KEY (event_id, action)); CREATE INDEX ON {0} (written_at); {1}",
      table.quoted(), grant);
  if (failure->sqlstate() == undefined_table) {
    return Error(fmt::format("the receipts table {} does not exist", table.text()), ddl);
  }
  return Error(fmt::format("the receipts table {} cannot be used: {}", table.text(), failure->what()),
               failure->sqlstate() == "42501" ? grant : ddl);
}

}  // namespace rowcall::writing
