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

Sql is_receipt(const std::string& event_id, const std::string& action) {
  return Sql(" WHERE event_id = ") << Param{event_id} << " AND action = " << Param{action};
}

Sql save_statement(const pg::QualifiedName& table, const std::string& event_id, const std::string& action,
                   const std::string& answer) {
  return Sql("UPDATE ") << table << " SET answer = " << Param{answer} << is_receipt(event_id, action);
}

Sql prune_statement(const pg::QualifiedName& table) {
  return Sql("DELETE FROM ") << table << " WHERE (event_id, action) IN (SELECT event_id, action FROM "
                             << table << " WHERE written_at < pg_catalog.now() - interval '30 days' LIMIT "
                             << pg::number(pruned_at_once) << ")";
}

}  // namespace

bool claim_receipt(pg::Transaction& transaction, const pg::QualifiedName& table, const std::string& event_id,
                   const std::string& action) {
  return transaction.query(claim_statement(table, event_id, action)).affected() == 1;
}

void save_answer(pg::Transaction& transaction, const pg::QualifiedName& table, const std::string& event_id,
                 const std::string& action, const std::string& answer) {
  transaction.query(save_statement(table, event_id, action, answer));
}

std::optional<std::string> saved_answer(pg::Transaction& transaction, const pg::QualifiedName& table,
                                        const std::string& event_id, const std::string& action) {
  const pg::Rows rows =
      transaction.query(Sql("SELECT answer FROM ") << table << is_receipt(event_id, action));
  return rows.empty() ? std::nullopt : rows.maybe(0, 0);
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
  const auto grant = full_grant(connection, table);
  const auto ddl = fmt::format(
      "CREATE TABLE {0} (event_id text, action text, written_at timestamptz NOT NULL, answer text, "
      "PRIMARY KEY (event_id, action)); CREATE INDEX ON {0} (written_at); {1}",
      table.quoted(), grant);
  if (failure->is(pg::Cause::missing_table)) {
    return Error(fmt::format("the receipts table {} does not exist", table.text()), ddl);
  }
  return Error(fmt::format("the receipts table {} cannot be used: {}", table.text(), failure->reveal()),
               failure->is(pg::Cause::no_right) ? grant : ddl);
}

std::optional<Error> check_saved_answers(pg::Connection& connection, const pg::QualifiedName& table) {
  const auto failure = planning_failure(connection, save_statement(table, "", "", "[]"));
  if (!failure || failure->is(pg::Cause::missing_table)) return std::nullopt;
  return Error(fmt::format("the receipts table {} cannot keep the answers that a later sink reads: {}",
                           table.text(), failure->reveal()),
               fmt::format("ALTER TABLE {} ADD IF NOT EXISTS answer text; {}", table.quoted(),
                           full_grant(connection, table)));
}

}  // namespace rowcall::writing
