#pragma once

#include "core/generator.hpp"
#include "cursor/read/range_reader.hpp"

namespace rowcall {

// How many more changes one poll of a job may find, in all of its tables.
struct PollBudget {
  std::optional<std::int64_t> rows;  // There is no limit if this is empty.
};

// What the store holds, provided that the caller has committed every batch so far.
struct LastCheckpoint {
  std::int64_t revision = 0;
  std::optional<Progress> progress;
};

// Tells which differences between the table and its copy are events.
enum class CompareMode {
  normal,         // All are.
  first_copy,     // A row that is new to the copy is an insert only if it is flagged.
  where_edited,   // The flag is the earlier `where`; a row that crosses only the new one has not changed.
  where_unknown,  // The earlier `where` fails or is not known, so no crossing can be trusted.
};

// What the parts of one poll of one table share, with the batch that they are filling.
// Invariant: at each `co_yield`, `progress` describes the store as it will be once `edit` is applied.
struct PollContext {
  pg::Connection& connection;
  const TableSpec& spec;
  const TableShape& shape;
  CursorStore& store;
  Progress& progress;
  LastCheckpoint& last_checkpoint;
  PageSize& page_size;
  PollBudget& budget;
  bool with_xmin = false;
  std::string snapshot;  // The poll began at this one,
  ServerState server;    // and on this server.
  CursorOrder order;     // It knows the values that the poll began with.

  Batch batch;
  CursorEdit edit;
  bool must_last = false;
  bool server_went_back = false;
  bool has_saved_rows = false;  // Some batch had changes or an edit.

  // Yields the batch, unless it is empty. The store's reads see `edit` only after this.
  Generator<Batch> commit();
  // Yields the batch as one after which the poll may end.
  Generator<Batch> offer_stop();

  // Brings the copy of the page's unknown rows up to date, and adds the changes that this stands for.
  // With a bucket, the rows move there, and the budget or the size of their old values may cut the page
  // short. Without one, they stay where they are. Returns the number of rows that it got through.
  int compare_with_copy(const RangeReader& reader, const Page& page, const KnownRows& known, CompareMode mode,
                        std::optional<std::int64_t> bucket);
};

}  // namespace rowcall
