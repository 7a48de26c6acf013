#pragma once

#include "cursor/poll_context.hpp"
#include "cursor/read/server_state.hpp"

// Keeps a job in step with a server that lags, or has lost commits. server_history.hpp has the reasoning.
namespace rowcall {

// The server is a standby that lacks what the job has already read. The next poll may find it further on.
class ServerBehind : public Error {
 public:
  using Error::Error;
};

// Compares the poll's server with the job's history. If that server may have lost commits, it makes the job
// read again from the newest witness that has survived. With `keys_may_repeat` it checks the witnesses in any
// case. Throws ServerBehind, or Stopped.
Generator<Batch> check_server(PollContext& poll, ServerReader& reader, bool keys_may_repeat);

// Some have not been read yet, or may have been edited since.
bool witnesses_need_reading(const PollContext& poll);
// This ends a poll that has saved anything: pages are read later than the poll's first look at the server.
void note_reading(PollContext& poll, ServerReader& reader);

}  // namespace rowcall
