#pragma once

#include <string>

#include "sinks/broker/broker.hpp"

// A Redis key that is not built from its row's key can pass from one row to another, and their events come in
// either order. So the state knows which row has set each key last, and only that row removes it.
namespace rowcall {

// The Message::content of such a key.
struct KeyClaim {
  std::string table;
  std::string key_columns;  // As JSON. The owners from before an edit of those count as unknown.
  std::string row_key;
  bool is_remembered = false;  // The old row does not tell its Redis key, so the state has to.
};

// `host` must outlive the senders.
MakeSender heeding_key_owners(MakeSender make, SinkHost& host);

}  // namespace rowcall
