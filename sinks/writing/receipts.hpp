#pragma once

#include <optional>
#include <string>

#include "core/pg/connection.hpp"

// A receipt is written with an action's own changes, so that the action is applied once for each event.
namespace rowcall::writing {

// False if the receipt was there already.
bool claim_receipt(pg::Transaction& transaction, const pg::QualifiedName& table, const std::string& event_id,
                   const std::string& action);
// A repeat writes nothing, so it takes its answer from the receipt. The receipt has none if no answer was
// wanted at the time.
void save_answer(pg::Transaction& transaction, const pg::QualifiedName& table, const std::string& event_id,
                 const std::string& action, const std::string& answer);
std::optional<std::string> saved_answer(pg::Transaction& transaction, const pg::QualifiedName& table,
                                        const std::string& event_id, const std::string& action);
// Deletes a bounded number of old receipts, and says whether more may be left.
bool prune_receipts(pg::Connection& connection, const pg::QualifiedName& table);
// If the table is missing, the error's hint is its DDL.
std::optional<Error> check_receipts(pg::Connection& connection, const pg::QualifiedName& table);
// For a table that exists: whether it can hold answers. The error's hint is the DDL that lets it.
std::optional<Error> check_saved_answers(pg::Connection& connection, const pg::QualifiedName& table);

}  // namespace rowcall::writing
