#pragma once

#include <string>
#include <string_view>

#include "core/pg/sql.hpp"

// One version of a row is recognised by a digest of its JSON, which the agent and the server make alike.
namespace rowcall::loops {

std::string digest_of(std::string_view row);
pg::Sql digest_sql(const pg::Sql& json);

}  // namespace rowcall::loops
