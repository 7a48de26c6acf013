#pragma once

#include <string>

#include "core/pg/connection.hpp"

// What a later step of the job is told about a write.
namespace rowcall::writing {

// False for a statement without a result, and for the call of a function that returns `void`.
bool returns_rows(const pg::Rows& rows);

// A JSON array of objects, whose values are spelled as in a table's row. Throws Error if it is longer than an
// answer may be.
std::string answer_of(pg::Transaction& transaction, const pg::Rows& rows);

}  // namespace rowcall::writing
