#pragma once

#include "cursor/poll_context.hpp"

namespace rowcall {

// A row has appeared below the cursor, at this value. Notes the likely cause and its cure for `status`, and
// says so in the log, at most once a minute.
void explain_rows_below_cursor(PollContext& poll, const std::string& value);

}  // namespace rowcall
