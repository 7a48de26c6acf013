#pragma once

#include "core/event/event.hpp"

namespace rowcall {

// What a source has found of one row. The pipeline makes an Event of it.
struct Change {
  EventKind kind = EventKind::insert;
  std::string row;  // If the row is too large or too deep, this may hold no more than its key.
  std::string old_row;
  std::string plain_key;  // entity_of(row, key) where that is known without parsing the row, else empty.
  std::string cursor;     // The server's text, for cursor_as_json(). It is empty if a sweep found the change.
  bool by_filter = false;
  bool was_there_at_start = false;  // As in Event.
  Reason fault;
  std::uint32_t xmin = 0;   // This is zero unless the request asked for it.
  std::string exact;        // As in Event,
  std::string transaction;  // and so is this.
};

}  // namespace rowcall
