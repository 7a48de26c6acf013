#pragma once

#include <string_view>

#include "core/pg/connection.hpp"

// Turns libpq's messages into failures of one line, without SQL text or secrets.
namespace rowcall::pg {

Failure connect_failure(std::string_view database, std::string_view message);

}  // namespace rowcall::pg
