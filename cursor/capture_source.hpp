#pragma once

#include "cursor/read/server_state.hpp"
#include "cursor/source.hpp"

namespace rowcall {

// What a source that reads a trigger's log borrows from those that poll.
struct PollingParts {
  ServerReader& server;
  std::function<std::unique_ptr<Source>(TableSpec spec)> open;  // It has the same store.
  std::function<std::optional<std::string>(pg::Connection&, const PollRequest&)> commit_mark;
};

// A poller has found the progress of a job that read a log until it was edited.
class WasCaptured : public Error {
 public:
  WasCaptured() : Error("the job has yet to read the rest of its trigger's log") {}
};

// For a spec that no longer `captures`, a poll reads the rest of the log, and then starts the table's
// polling.
std::unique_ptr<Source> open_capture_source(TableSpec spec, CursorStore& store, PollingParts polling);

}  // namespace rowcall
