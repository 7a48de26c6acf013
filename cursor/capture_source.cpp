#include "cursor/capture_source.hpp"

#include <fmt/format.h>

#include "core/event/json.hpp"
#include "cursor/capture/log_windows.hpp"
#include "cursor/capture/logged_columns.hpp"
#include "cursor/capture_switch.hpp"
#include "cursor/catalog/present_tables.hpp"

namespace rowcall {
namespace {

using capture::Look;

// Each TRUNCATE writes to the catalog.
constexpr Duration time_between_emptyings = std::chrono::seconds(5);

// Gives the spec under which a poller reads the same rows in the order of their key.
TableSpec spec_by_key(TableSpec spec) {
  if (spec.cursor && !spec.columns.empty()) spec.columns.push_back(*spec.cursor);
  spec.cursor.reset();
  spec.keeps_copy = false;
  return spec;
}

// Runs the polls of a trigger's log, and makes batches of what its parts find.
// Invariants: the log loses only entries that a durable checkpoint covers. The progress in memory is trusted
// only after a poll that ran to its end.
class CaptureSource final : public Source {
 public:
  CaptureSource(TableSpec spec, CursorStore& store, PollingParts polling)
      : spec_(std::move(spec)), store_(store), polling_(std::move(polling)) {}

  Generator<Batch> poll(pg::Connection& connection, PollRequest request) override {
    const pg::Connection::Pin pin(connection);
    const std::optional<std::string> commit_mark = polling_.commit_mark(connection, request);
    if (result_.caught_up && commit_mark && commit_mark == idle_mark_ && !is_emptying_due()) co_return;
    idle_mark_.reset();
    load(false);
    try {
      co_yield whole_poll(connection, request);
    } catch (const OtherServer& other) {
      throw ServerBehind(fmt::format("the log waits, since {}", other.what()), "it is tried again");
    } catch (const pg::Failure& failure) {
      // What `where` needs may have been dropped with the table.
      if (!table_.is_dropped() || !state_.has_started() || !failure.blames_statement()) throw;
      load(false);
      windows_.gaps().report("it was dropped, and `where` cannot be tested on the rest of its log");
      progress().is_dropped = true;
    }
    if (table_.is_dropped() && progress().is_dropped && !result_.caught_up) co_yield end_dropped(connection);
    if (result_.caught_up) idle_mark_ = commit_mark;
  }

  Generator<Batch> reset(pg::Connection& connection, PollRequest request, Start start) override {
    const pg::Connection::Pin pin(connection);
    load(true);
    const Look seen = table_.look(connection);
    if (const std::string flaw = table_.flaw_in(seen); !flaw.empty()) throw table_.needs_sql(flaw);
    const bool has_read = state_.has_started() && progress().log == table_.reader().log().name;
    // A sink that holds the table gets all of it again, unless the log tells which rows have changed.
    if (has_read) windows_.begin(connection, seen);
    const bool has_lost_track = !has_read || !progress().gap.empty() || progress().read_upto_key;
    LogWindow skipped = has_read ? progress().window : LogWindow();
    Batch batch = start_at(seen, start);
    if (skipped.is_open) {
      skipped.is_skipped = true;
      progress().window = skipped;
    }
    batch.checkpoint = state_.checkpoint({.forget_spans = true, .forget_copy = has_lost_track}, true);
    co_yield batch;
    co_yield read_window(connection, request, seen);
    result_.has_counted_skipped = !has_lost_track;
  }

  void foresee(pg::Connection& connection, PollRequest /*request*/) override {
    load(false);
    const Look seen = table_.look(connection);
    if (!state_.has_started()) return;
    if (!progress().window.is_open) windows_.begin(connection, seen);
    throw_if_gap();
  }

  ChosenRows read_chosen(pg::Connection& connection, PollRequest request, const RowChoice& choice) override {
    if (!table_reader_) table_reader_ = polling_.open(spec_by_key(spec_));
    return table_reader_->read_chosen(connection, request, choice);
  }

  // This reads the log as a poll would, and saves none of the checkpoints.
  RowTrace trace(pg::Connection& connection, PollRequest request, const std::string& key) override {
    RowTrace trace = polling_.open(spec_by_key(spec_))->trace(connection, request, key);
    const pg::Connection::Pin pin(connection);
    load(false);

    const std::optional<Look> seen = state_.has_started() ? table_.try_look(connection) : std::nullopt;
    if (!seen) return trace;
    const std::vector<std::string> columns = names_of(table_.shape()->key);
    const auto texts_in = [&](const std::string& row) {
      std::vector<std::string> texts;
      texts.reserve(columns.size());
      for (const std::string& column : columns)
        texts.push_back(Json::parse_member(row, column).value_or(Json()).text());
      return texts;
    };
    const std::vector<std::string> wanted = texts_in(key);

    const std::int64_t read_upto = progress().window.is_open ? progress().window.read_upto : 0;
    windows_.begin(connection, *seen);
    progress().window.read_upto = std::max(progress().window.read_upto, read_upto);
    for (auto batches = read_window(connection, request, *seen);
         std::optional<Batch> batch = batches.next();) {
      for (Change& change : batch->changes) {
        const std::vector<std::string> texts = texts_in(change.row);
        if (texts == wanted || texts == trace.key) trace.changes.push_back(std::move(change));
      }
    }
    if (!trace.changes.empty()) {
      trace.stage = RowTrace::Stage::awaits_poll;
    } else if (!progress().read_upto_key && progress().gap.empty()) {
      trace.stage = RowTrace::Stage::taken;
    }
    return trace;
  }

  std::optional<OwedSweep> sweep_owed(const PollRequest& /*request*/) const override { return std::nullopt; }
  Generator<Batch> sweep_slice(pg::Connection& /*connection*/, PollRequest /*request*/) override {
    co_return;
  }

  const TableSpec& spec() const override {
    return switch_.poller() != nullptr ? switch_.poller()->spec() : spec_;
  }
  const PollResult& result() const override { return result_; }
  const TableShape* shape() const override {
    if (switch_.poller() != nullptr) return switch_.poller()->shape();
    return table_.shape() == nullptr && table_reader_ ? table_reader_->shape() : table_.shape();
  }
  SourceStatus status() const override {
    return switch_.poller() != nullptr ? switch_.poller()->status() : state_.progress.status();
  }

 private:
  CaptureProgress& progress() { return *state_.progress.capture; }
  std::vector<std::string> key() const { return names_of(table_.shape()->key); }
  bool is_emptying_due() const {
    return needs_emptying_ && (!emptied_ || since(*emptied_) >= time_between_emptyings);
  }

  void load(bool is_reset) {
    switch_.forget_poller();
    result_ = {};
    if (std::exchange(is_trusted_, false)) return;
    table_.forget_log();
    state_.load(is_reset);
  }

  Batch noted(bool is_durable, CursorEdit edit = {}) {
    return {.checkpoint = state_.checkpoint(std::move(edit), is_durable)};
  }

  // The gap of a dropped table does not stop the job, since no reset could end that.
  void throw_if_gap() {
    if (progress().gap.empty() || table_.is_dropped()) return;
    throw Stopped(fmt::format("changes of {} may have been missed: {}", spec_.name.text(), progress().gap),
                  "what is logged still fires; once `rowcall check` asks for no SQL, `rowcall reset JOB --to "
                  "beginning` sends every row again, while `--accept` accepts the gap");
  }

  // The batch still needs its checkpoint.
  Batch start_at(const Look& seen, const Start& start) {
    if (start.kind == Start::Kind::value) {
      throw Error(
          fmt::format("a job with `capture` has no cursor, so it cannot start at \"{}\"", start.value),
          R"(give "now" or "beginning")");
    }
    if (start.kind == Start::Kind::beginning && key().empty()) {
      throw Error(
          fmt::format("{} has no primary key, so it cannot be read from its beginning", spec_.name.text()),
          or_exclude(spec_, R"(name the columns that identify a row, as in key = ["id"])"));
    }
    CaptureProgress started{.job = state_.progress.capture ? progress().job : spec_.job,
                            .log = table_.reader().log().name,
                            .log_identity = seen.identity,
                            .log_numbering = seen.numbering,
                            .log_bytes = seen.bytes,
                            .mark = seen.mark,
                            .parts = seen.parts};
    if (start.kind == Start::Kind::beginning) {
      started.read_upto_key = Position().encode();
      started.read_by_key = key();
    }
    state_.progress = {.capture = std::move(started)};
    state_.progress.started = {now(), start.kind == Start::Kind::now ? seen.server.xmax : 0,
                               table_.shape()->oid};
    state_.note_table(spec_, *table_.shape());
    spec_.start = start;
    return {.starts_watching = true, .is_first = true};
  }

  Generator<Batch> start(pg::Connection& connection, PollRequest request) {
    const bool follows_polls = state_.was_polled();
    const bool was_awaited = state_.progress.capture.has_value();
    std::optional<Look> seen = table_.try_look(connection);
    if (table_.is_dropped()) co_return note_unread_log(connection);
    const std::string flaw = seen ? table_.flaw_in(*seen) : "";
    if (!seen || !flaw.empty()) {
      // A job is often started before its SQL has been run. All that the log gets must then fire.
      if (!follows_polls && !was_awaited) {
        state_.progress = {.capture = CaptureProgress{.job = spec_.job}};
        state_.note_table(spec_, *table_.shape());
        Batch awaited = noted(true);
        co_yield awaited;
      }
      throw seen ? table_.needs_sql(flaw) : table_.missing_log();
    }
    if (follows_polls) co_yield switch_.end_polling(connection, request, seen);
    if (!seen) co_return;
    const Start from = follows_polls ? Start() : spec_.start;
    const std::optional<StartRecord> first_start = state_.progress.started;
    Batch batch = start_at(*seen, from);
    if (follows_polls) state_.progress.started = first_start;
    if (was_awaited && from.kind == Start::Kind::now) progress().mark = {.clock = seen->emptied};
    CursorEdit forget_all{.forget_spans = true, .forget_copy = true};
    batch.checkpoint = state_.checkpoint(std::move(forget_all), true);
    co_yield batch;
  }

  // The job has never read this table's log, and so knows too little of the table to do that now.
  void note_unread_log(pg::Connection& connection) {
    state_.progress = {.identity = {.table = spec_.name.text()},
                       .capture = CaptureProgress{.job = spec_.job, .is_dropped = true}};
    const auto logs = capture::LogName::left_over(connection, spec_.job, {}, true);
    const auto log = logs.find(spec_.name.text());
    if (log == logs.end()) return;
    progress().log = log->second.name;
    progress().gap =
        "it was dropped before the job had read it, and they are in " + log->second.object().text();
  }

  // A log with a gap is kept for whoever looks into that.
  Generator<Batch> end_dropped(pg::Connection& connection) {
    if (progress().gap.empty() && !progress().has_ended && table_.try_look(connection))
      co_yield empty_log(connection);
    progress().has_ended = progress().gap.empty();
    progress().read_upto_key.reset();
    needs_emptying_ = false;
    if (state_.is_worth_saving()) {
      Batch ended = noted(true);
      co_yield ended;
    }
    result_.caught_up = true;
  }

  // It leaves the window open if the budget is spent.
  Generator<Batch> read_window(pg::Connection& connection, PollRequest request, const Look& seen) {
    for (capture::LogWindows::Pages pages(windows_, connection, store_, seen);
         progress().window.is_open && request.budget != 0;) {
      capture::LogWindows::Page page = pages.next(request.budget);
      Batch batch{.changes = std::move(page.changes), .rows_read = page.entries, .may_stop = true};
      switch_.drop_polled(batch.changes);
      if (page.is_skipped) skip(batch);
      spend(request, batch);
      batch.checkpoint = state_.checkpoint(std::move(page.edit));
      co_yield batch;
    }
  }

  bool fires(const Change& change) const {
    if (change.kind == EventKind::insert) return spec_.fires_inserts;
    return change.kind == EventKind::update ? spec_.fires_updates : spec_.fires_deletes;
  }

  void skip(Batch& batch) const {
    std::erase_if(batch.changes, [&](const Change& change) { return !fires(change); });
    batch.skipped = std::ssize(batch.changes);
    if (spec_.lists_quiet_changes) batch.quiet = std::move(batch.changes);
    batch.changes.clear();
  }

  // The log has all kinds, so that an edit of `events` needs no SQL. The others must not count as an import.
  void spend(const PollRequest& request, Batch& batch) const {
    if (!spec_.fires_updates && !spec_.fires_deletes)
      std::erase_if(batch.changes, [&](const Change& change) { return !fires(change); });
    if (request.budget)
      request.budget = std::max<std::int64_t>(0, *request.budget - std::ssize(batch.changes));
  }

  // The pages of the table that have been read mean nothing in the order of another key.
  bool has_another_key() { return progress().read_upto_key && progress().read_by_key != key(); }

  ChosenRows read_page_of_table(pg::Connection& connection, const PollRequest& request) {
    const std::int64_t most = std::min<std::int64_t>(PageSize::most_rows, request.budget.value_or(INT64_MAX));
    return read_chosen(connection, request,
                       {.after = *progress().read_upto_key, .most = static_cast<std::size_t>(most)});
  }

  Batch batch_of(pg::Connection& connection, const PollRequest& request, ChosenRows page) {
    Batch batch{.changes = std::move(page.rows), .may_stop = true};
    batch.rows_read = std::ssize(batch.changes);
    capture::LoggedChanges(connection, spec_, *table_.shape(), store_).drop_changed(batch.changes);
    for (Change& row : batch.changes) row.was_there_at_start = true;
    spend(request, batch);
    progress().read_upto_key = page.next;
    batch.checkpoint = state_.checkpoint({.forget_copy = !page.next});
    return batch;
  }

  // Reads a window, and for `start = "beginning"` a page of the table. Sets `seen` if nothing is left to
  // read.
  Generator<Batch> read_round(pg::Connection& connection, PollRequest request, std::optional<Look>& seen) {
    if (!table_.has_log()) table_.describe(connection);
    if (has_another_key()) {
      progress().read_upto_key = Position().encode();
      progress().read_by_key = key();
      CursorEdit forget_keys{.forget_copy = true};
      Batch restarted = noted(false, std::move(forget_keys));
      co_yield restarted;
    }
    std::optional<ChosenRows> page;
    const bool resumes = progress().window.is_open;
    if (progress().read_upto_key && !resumes && !table_.is_dropped())
      page = read_page_of_table(connection, request);
    const std::optional<Look> looked = table_.try_look(connection);
    if (!looked && (!spec_.captures || table_.is_dropped())) {
      windows_.gaps().report("its log was removed before the job had read the rest");
      throw_if_gap();
      seen.emplace();
      co_return;
    }
    if (!looked) throw table_.missing_log();
    if (has_another_key()) co_return;
    if (resumes) {
      windows_.note_server(connection, *looked);
    } else {
      windows_.begin(connection, *looked);
      state_.note_table(spec_, *table_.shape());
    }
    co_yield read_window(connection, request, *looked);
    if (progress().window.is_open) co_return;
    if (!resumes) switch_.end_first_window();
    if (page && std::ssize(page->rows) <= request.budget.value_or(INT64_MAX)) {
      Batch batch = batch_of(connection, request, std::move(*page));
      co_yield batch;
    }
    if (!resumes && (!progress().read_upto_key || table_.is_dropped())) seen = looked;
    // A job that never catches up must not let its log grow for that reason.
    needs_emptying_ = looked->needs_emptying && !table_.is_dropped();
    const bool is_due = has_new_choice(*looked) || is_emptying_due();
    if (is_due && progress().mark.life == looked->mark.life) co_yield empty_log(connection);
  }

  // An emptying lets the trigger learn of an excluded column that is newer than its SQL, before any rename.
  bool has_new_choice(const Look& seen) {
    if (table_.is_dropped()) return false;
    const std::string numbering = capture::column_numbering(spec_, *table_.shape());
    return std::exchange(column_numbering_, numbering) != numbering && numbering != seen.column_numbering;
  }

  // A table of a pattern may come back, and then starts as any new one does.
  bool is_made_anew() {
    return state_.progress.capture && progress().has_ended && spec_.came_later && spec_.listed_oid != 0 &&
           (progress().parts.empty() || progress().parts[0].oid != spec_.listed_oid);
  }

  Generator<Batch> whole_poll(pg::Connection& connection, PollRequest request) {
    if (is_made_anew()) state_.progress = {};
    if (state_.progress.capture && progress().is_dropped) {
      table_.describe(connection);
      if (table_.is_dropped()) co_return;
      // The job knew nothing of the dropped one, but its gap.
      if (progress().parts.empty()) {
        throw_if_gap();
        state_.progress = {};
      }
    }
    if (!state_.has_started() && spec_.captures) co_yield start(connection, request);
    if (spec_.captures && (!state_.has_started() || progress().parts.empty())) co_return;
    std::optional<Uncommitted> writers;
    if (state_.has_started()) {
      if (!spec_.captures) writers = switch_.uncommitted(connection);
      std::optional<Look> seen;
      while (!seen && request.budget != 0) co_yield read_round(connection, request, seen);
      if (!seen) co_return throw_if_gap();
      if ((progress().is_dropped = table_.is_dropped())) co_return;
      if (state_.is_worth_saving()) {
        Batch renewed = noted(false);
        co_yield renewed;
      }
      is_trusted_ = spec_.captures;
      throw_if_gap();
      if (const std::string flaw = table_.flaw_in(*seen); !flaw.empty()) throw table_.needs_sql(flaw);
    }
    if (!spec_.captures) co_yield switch_.start_polling(connection, request, writers);
    result_.caught_up = true;
  }

  Generator<Batch> empty_log(pg::Connection& connection) {
    Batch saved = noted(true);
    co_yield saved;
    emptied_ = Stopwatch::now();
    progress().log_bytes = table_.reader().empty(connection, progress().mark);
  }

  TableSpec spec_;
  CursorStore& store_;
  const PollingParts polling_;
  CaptureState state_{store_};
  capture::CapturedTable table_{spec_, polling_.server, state_.progress.columns, state_.progress.capture};
  capture::LogWindows windows_{spec_, table_, state_.progress.capture};
  CaptureSwitch switch_{spec_, polling_, state_, table_};
  std::unique_ptr<Source> table_reader_;

  bool is_trusted_ = false;
  PollResult result_;
  std::optional<std::string> idle_mark_;  // The database had this commit mark before the last whole poll.
  bool needs_emptying_ = false;
  std::string column_numbering_;
  std::optional<Stopwatch::time_point> emptied_;
};

}  // namespace

std::unique_ptr<Source> open_capture_source(TableSpec spec, CursorStore& store, PollingParts polling) {
  return std::make_unique<CaptureSource>(std::move(spec), store, std::move(polling));
}

}  // namespace rowcall
