#include "agent/check/trial_poll.hpp"

#include <algorithm>

#include "agent/check/catalog.hpp"
#include "agent/check/temporary_state.hpp"

namespace rowcall {
namespace {

// A page takes two batches. The budget alone would not end a poll that finds nothing to fire.
constexpr int trial_batches = 8;
constexpr std::int64_t trial_budget = 10;
constexpr std::int64_t trial_sweep_rows = 100;
constexpr std::int64_t trial_newest_rows = 5;

// Polls twice, since only a later poll rereads and sweeps. Returns the highest cursor value that it saw.
CursorValue poll_briefly(pg::Connection& connection, const TableSpec& spec, bool with_xmin) {
  TemporaryState state(spec);
  Sources sources;
  CursorValue top;
  for (int round = 0; round < 2; ++round) {
    // A source that has caught up would skip the second poll of an idle database.
    const auto source = sources.open(spec, state.cursor_store());
    std::optional<std::int64_t> budget = trial_budget;
    auto batches = source->poll(connection, {Stopwatch::now(), budget, Duration(0), with_xmin});
    for (int count = 0; count < trial_batches; ++count) {
      const std::optional<Batch> batch = batches.next();
      if (!batch) break;
      state.save(*batch);
    }
    top = source->status().top;
  }
  return top;
}

// A first poll may ask for no JSON at all, but the server can refuse that statement even without a row.
void read_first_row(pg::Connection& connection, TableSpec spec, bool with_xmin) {
  spec.keeps_copy = false;
  TemporaryState state(spec);
  std::optional<std::int64_t> budget;
  Sources()
      .open(spec, state.cursor_store())
      ->read_chosen(connection, {Stopwatch::now(), budget, Duration(0), with_xmin}, {.most = 1});
}

}  // namespace

void try_polling(pg::Connection& connection, TableSpec spec, const TableShape& shape, bool with_xmin) {
  // These polls have a state of their own, which knows no former names.
  spec.excluded_columns = shape.excluded;
  if (spec.sweep_rows) spec.sweep_rows = std::min(*spec.sweep_rows, trial_sweep_rows);
  spec.folds_older_rows = false;
  const CursorValue top = poll_briefly(connection, spec, with_xmin);

  if (!shape.cursor || !top) return read_first_row(connection, spec, with_xmin);

  // The newest rows are most like those to come; a flaw in an old one may never concern the job.
  auto base = catalog::value_below(connection, spec, *shape.cursor, *top, trial_newest_rows);
  spec.start = base ? Start{Start::Kind::value, std::move(*base)} : Start{Start::Kind::beginning};
  // A job with a copy reads by its cursor only once the whole table is copied.
  spec.keeps_copy = false;
  poll_briefly(connection, spec, with_xmin);
}

}  // namespace rowcall
