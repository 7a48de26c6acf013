#include "cursor/capture_switch.hpp"

#include "cursor/read/sql_table_reader.hpp"

namespace rowcall {

// The log is read from before the last poll. The poll before that ends any sweep that had begun earlier.
Generator<Batch> CaptureSwitch::end_polling(pg::Connection& connection, PollRequest request,
                                            std::optional<capture::Look>& from) {
  from.reset();
  if (!before_last_poll_) {
    co_yield poll_table(connection, request);
    if (poller_) co_return;
    before_last_poll_ = table_.look(connection);
    polled_ = capture::PolledChanges(names_of(table_.shape()->key));
  }
  co_yield poll_table(connection, request);
  if (!poller_) from = std::exchange(before_last_poll_, std::nullopt);
}

// It leaves `poller_` if the poll has not come to its end.
Generator<Batch> CaptureSwitch::poll_table(pg::Connection& connection, PollRequest request) {
  TableSpec polled = spec_;
  polled.keeps_copy = state_.progress.copy.has_value();
  if (!polled.keeps_copy) polled.sweep_rows = TableSpec{spec_.name}.sweep_rows;
  poller_ = polling_.open(std::move(polled));
  PollRequest whole{.due = Stopwatch::now(), .budget = request.budget, .with_xmin = request.with_xmin};
  whole.take_turn = request.take_turn;
  for (auto batches = poller_->poll(connection, whole); std::optional<Batch> batch = batches.next();) {
    polled_.add(batch->changes);
    co_yield *batch;
  }
  if (!poller_->result().caught_up) co_return;
  poller_.reset();
  state_.follow_revision();
}

Uncommitted CaptureSwitch::uncommitted(pg::Connection& connection) const {
  ActivityProbe probe;
  SqlTableReader reader(spec_, probe);
  reader.use(connection, {});
  return reader.uncommitted();
}

// The poller starts as for a table that could not be read at some moment: what was written since then
// fires.
Generator<Batch> CaptureSwitch::start_polling(pg::Connection& connection, PollRequest request,
                                              std::optional<Uncommitted> writers) {
  TableSpec polled = spec_;
  table_.describe(connection);
  state_.progress = {.columns = *table_.shape()->history, .started = state_.progress.started};
  state_.progress.awaited = {spec_.name.text(), table_.shape()->database};
  if (writers) {
    const pg::Rows server =
        polling_.server.read(connection, [&] { return pg::Sql("SELECT ") << polling_.server.columns(); });
    state_.progress.awaited->system = ServerReader::parse(server).system;
    state_.progress.awaited->writers = std::move(writers);
    polled.start = {};
  } else {
    // This matches no table, so the job starts as any other does.
    state_.progress.awaited->name.clear();
  }
  Batch noted{.checkpoint = state_.checkpoint({}, true)};
  co_yield noted;
  poller_ = polling_.open(std::move(polled));
  for (auto batches = poller_->poll(connection, request); std::optional<Batch> batch = batches.next();) {
    const bool is_first = batch->is_first;
    co_yield *batch;
    if (is_first) break;
  }
}

}  // namespace rowcall
