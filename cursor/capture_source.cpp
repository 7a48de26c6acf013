#include "cursor/capture_source.hpp"

#include <fmt/format.h>

#include <future>

#include "core/event/json.hpp"
#include "cursor/capture/gaps.hpp"
#include "cursor/capture/logged_changes.hpp"
#include "cursor/capture/polled_changes.hpp"
#include "cursor/catalog/present_tables.hpp"
#include "cursor/progress.hpp"
#include "cursor/read/sql_table_reader.hpp"

namespace rowcall {
namespace {

using capture::GapFinder;
using capture::Look;

// Each TRUNCATE writes to the catalog.
constexpr Duration time_between_emptyings = std::chrono::seconds(5);
constexpr Duration captured_shape_lifetime = std::chrono::minutes(10);

// Gives the spec under which a poller reads the same rows in the order of their key.
TableSpec spec_by_key(TableSpec spec) {
  if (spec.cursor && !spec.columns.empty()) spec.columns.push_back(*spec.cursor);
  spec.cursor.reset();
  spec.keeps_copy = false;
  return spec;
}

// Reads a trigger's log, a window at a time.
// Invariants: each committed entry is in exactly one window. The log loses only entries that a durable
// checkpoint covers. The progress in memory is trusted only after a poll that ran to its end.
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
    }
    if (result_.caught_up) idle_mark_ = commit_mark;
  }

  Generator<Batch> reset(pg::Connection& connection, PollRequest request, Start start) override {
    const pg::Connection::Pin pin(connection);
    load(true);
    const Look seen = look(connection);
    if (const std::string flaw = flaw_in(seen); !flaw.empty()) throw needs_sql(flaw);
    const bool has_read = has_started() && progress().log == reader_->log().name;
    // A sink that holds the table gets all of it again, unless the log tells which rows have changed.
    if (has_read) begin_window(connection, seen);
    const bool has_lost_track = !has_read || !progress().gap.empty() || progress().read_upto_key;
    LogWindow skipped = progress().window;
    Batch batch = start_at(seen, start);
    if (has_read && skipped.is_open) {
      skipped.is_skipped = true;
      progress().window = skipped;
    }
    batch.checkpoint = checkpoint({.forget_spans = true, .forget_copy = has_lost_track}, true);
    co_yield batch;
    co_yield read_window(connection, request, seen);
    result_.has_counted_skipped = !has_lost_track;
  }

  void foresee(pg::Connection& connection, PollRequest /*request*/) override {
    load(false);
    const Look seen = look(connection);
    if (!has_started()) return;
    if (!progress().window.is_open) begin_window(connection, seen);
    throw_if_gap();
  }

  ChosenRows read_chosen(pg::Connection& connection, PollRequest request, const RowChoice& choice) override {
    if (!table_reader_) table_reader_ = polling_.open(spec_by_key(spec_));
    ChosenRows chosen = table_reader_->read_chosen(connection, request, choice);
    if (!reader_) shape_ = *table_reader_->shape();
    return chosen;
  }

  // This reads the log as a poll would, and saves none of the checkpoints.
  RowTrace trace(pg::Connection& connection, PollRequest request, const std::string& key) override {
    RowTrace trace = polling_.open(spec_by_key(spec_))->trace(connection, request, key);
    const pg::Connection::Pin pin(connection);
    load(false);

    const std::optional<Look> seen = has_started() ? try_look(connection) : std::nullopt;
    if (!seen) return trace;
    const std::vector<std::string> columns = names_of(shape_->key);
    const auto texts_in = [&](const std::string& row) {
      std::vector<std::string> texts;
      for (const std::string& column : columns)
        texts.push_back(Json::parse_member(row, column).value_or(Json()).text());
      return texts;
    };
    const std::vector<std::string> wanted = texts_in(key);

    const std::int64_t read_upto = progress().window.is_open ? progress().window.read_upto : 0;
    begin_window(connection, *seen);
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

  const TableSpec& spec() const override { return poller_ ? poller_->spec() : spec_; }
  const PollResult& result() const override { return result_; }
  const TableShape* shape() const override {
    if (poller_) return poller_->shape();
    return shape_ ? &*shape_ : nullptr;
  }
  SourceStatus status() const override { return poller_ ? poller_->status() : progress_.status(); }

 private:
  CaptureProgress& progress() { return *progress_.capture; }
  bool has_started() const { return progress_.capture && !progress_.capture->log.empty(); }
  bool was_polled() const {
    return !progress_.capture && !progress_.awaited && !progress_.identity.table.empty();
  }
  GapFinder gaps() { return {progress(), spec_.fires_deletes}; }
  bool is_emptying_due() const {
    return needs_emptying_ && (!emptied_ || since(*emptied_) >= time_between_emptyings);
  }

  void load(bool is_reset) {
    poller_.reset();
    result_ = {};
    if (std::exchange(is_trusted_, false)) return;
    const CursorStore::Saved stored = store_.load();
    revision_ = stored.revision;
    reader_.reset();
    progress_ = {};
    try {
      if (stored.progress) progress_ = Progress::decode(*stored.progress);
    } catch (const Damaged&) {
      if (!is_reset) throw;
    }
    saved_ = progress_;
  }

  Checkpoint checkpoint(CursorEdit edit = {}, bool is_durable = false) {
    saved_ = progress_;
    return {progress_.encode(), revision_++, std::move(edit), is_durable};
  }

  // A mark that has only passed other tables' commits is not worth saving. With the state on the same server,
  // each poll would otherwise cause the next one's write.
  bool is_worth_saving() const {
    Progress renewed = saved_;
    if (renewed.capture && renewed.capture->mark.life == progress_.capture->mark.life)
      renewed.capture->mark = progress_.capture->mark;
    return renewed != progress_;
  }

  Error needs_sql(const std::string& flaw) const {
    return Error(
        fmt::format("the changes of {} are not captured as the job asks: {}", spec_.name.text(), flaw),
        fmt::format("have the table's owner run what `rowcall capture {}` prints", spec_.job));
  }

  // A job that goes back to polling has no more use for the trigger.
  std::string flaw_in(const Look& seen) const {
    return spec_.captures ? capture::flaw_in(seen, capture::logged_columns(spec_, *shape_)) : "";
  }

  void throw_if_gap() {
    if (progress().gap.empty()) return;
    throw Stopped(fmt::format("changes of {} may have been missed: {}", spec_.name.text(), progress().gap),
                  "what is logged still fires; once `rowcall check` asks for no SQL, `rowcall reset JOB --to "
                  "beginning` sends every row again, while `--to now` accepts the gap");
  }

  void describe(pg::Connection& connection) {
    reader_.reset();
    shape_.reset();
    shape_ = describe_table(connection, spec_, &progress_.columns);
    described_ = Stopwatch::now();
    if (spec_.captures) capture::require_capturable(spec_, *shape_);
    std::optional<capture::LogName> log =
        capture::LogName::find(connection, progress_.capture ? progress().job : spec_.job, *shape_);
    // What was logged before the trigger went still fires.
    if (!log && has_started()) log = {progress().log};
    if (log) reader_.emplace(std::move(*log), spec_, *shape_, polling_.server);
  }

  // Gives nothing if there is no log that this role may read.
  std::optional<Look> try_look(pg::Connection& connection) {
    for (int tries = 0; tries < 3; ++tries) {
      const bool is_new = !reader_ || tries > 0 || since(described_) > captured_shape_lifetime;
      if (is_new) describe(connection);
      if (!reader_) break;
      try {
        const LogMark none;
        const bool is_known = has_started() && progress().log == reader_->log().name;
        Look seen = reader_->look(connection, is_known ? resumed_mark() : none);
        if (seen.server.standby)
          throw ServerBehind("the log waits, since the server is a standby",
                             "a job with `capture` needs the primary");
        if (seen.catalog_version == shape_->catalog_version && (is_new || flaw_in(seen).empty())) return seen;
      } catch (const pg::Failure& failure) {
        if (!failure.blames_statement()) throw;
        if (is_new) break;
      }
      if (tries == 2) throw TableChanged(spec_.name.text() + " was altered while it was described");
    }
    return std::nullopt;
  }

  Look look(pg::Connection& connection) {
    if (std::optional<Look> seen = try_look(connection)) return std::move(*seen);
    throw missing_log();
  }

  Error missing_log() const {
    return needs_sql(reader_ ? "its log is missing, or this role may not read it" : "it has no trigger");
  }

  // A window that is begun anew takes the place of one that is open.
  const LogMark& resumed_mark() {
    return progress().window.is_open ? progress().window.from : progress().mark;
  }

  void note_table() {
    progress_.identity = {.table = shape_->full_name, .key = names_of(shape_->key)};
    progress_.columns = *shape_->history;
  }

  // The batch still needs its checkpoint.
  Batch start_at(const Look& seen, const Start& start) {
    if (start.kind == Start::Kind::value) {
      throw Error(
          fmt::format("a job with `capture` has no cursor, so it cannot start at \"{}\"", start.value),
          R"(give "now" or "beginning")");
    }
    if (start.kind == Start::Kind::beginning && shape_->key.empty()) {
      throw Error(
          fmt::format("{} has no primary key, so it cannot be read from its beginning", spec_.name.text()),
          or_exclude(spec_, R"(name the columns that identify a row, as in key = ["id"])"));
    }
    CaptureProgress started{.job = progress_.capture ? progress().job : spec_.job,
                            .log = reader_->log().name,
                            .log_identity = seen.identity,
                            .log_numbering = seen.numbering,
                            .log_bytes = seen.bytes,
                            .mark = seen.mark,
                            .parts = seen.parts};
    if (start.kind == Start::Kind::beginning) {
      started.read_upto_key = Position().encode();
      started.read_by_key = names_of(shape_->key);
    }
    progress_ = {.capture = std::move(started)};
    progress_.started = {now(), start.kind == Start::Kind::now ? seen.server.xmax : 0, shape_->oid};
    note_table();
    spec_.start = start;
    return {.starts_watching = true, .is_first = true};
  }

  // It leaves `poller_` if the poll has not come to its end.
  Generator<Batch> poll_table(pg::Connection& connection, PollRequest request) {
    TableSpec polled = spec_;
    polled.keeps_copy = progress_.copy.has_value();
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
    revision_ = store_.load().revision;
  }

  Generator<Batch> start(pg::Connection& connection, PollRequest request) {
    const bool follows_polls = was_polled();
    const bool was_awaited = progress_.capture.has_value();
    std::optional<Look> seen = try_look(connection);
    const std::string flaw = seen ? flaw_in(*seen) : "";
    if (!seen || !flaw.empty()) {
      // A job is often started before its SQL has been run. All that the log gets must then fire.
      if (!follows_polls && !was_awaited) {
        progress_ = {.capture = CaptureProgress{.job = spec_.job}};
        note_table();
        Batch noted{.checkpoint = checkpoint({}, true)};
        co_yield noted;
      }
      throw seen ? needs_sql(flaw) : missing_log();
    }
    // The log is read from before the last poll, so no change falls between the two. The poll before that
    // ends any sweep that had begun earlier.
    if (follows_polls && !before_last_poll_) {
      co_yield poll_table(connection, request);
      if (poller_) co_return;
      before_last_poll_ = look(connection);
      polled_ = capture::PolledChanges(names_of(shape_->key));
    }
    if (follows_polls) {
      co_yield poll_table(connection, request);
      if (poller_) co_return;
      seen = std::exchange(before_last_poll_, std::nullopt);
    }
    const Start from = follows_polls ? Start() : spec_.start;
    Batch batch = start_at(*seen, from);
    if (was_awaited && from.kind == Start::Kind::now) progress().mark = {.clock = seen->emptied};
    CursorEdit forget_all{.forget_spans = true, .forget_copy = true};
    batch.checkpoint = checkpoint(std::move(forget_all), true);
    co_yield batch;
  }

  void note_emptied(std::int64_t emptied, const LogMark& mark) {
    if (emptied > mark.clock)
      gaps().report("its log was emptied by an agent with another state, or this state is an older one");
  }

  // A server loses its latest commits first, so it has lost none if the last window is whole.
  void note_server(pg::Connection& connection, const Look& seen) {
    CaptureProgress& known = progress();
    if (known.log != reader_->log().name || known.log_identity != seen.identity) {
      const bool is_same_log =
          known.log == reader_->log().name &&
          known.log_identity.starts_with(seen.identity.substr(0, seen.identity.rfind(' ') + 1));
      gaps().report(is_same_log ? "a trigger was dropped or disabled until the SQL was run again"
                    : known.parts.at(0).oid != seen.parts.at(0).oid
                        ? "another table has taken its name"
                        : "its log was made anew, or emptied by hand");
      if (known.log != reader_->log().name) known.mark = (known.window = {}).from;
    } else if (seen.mark.life != known.mark.life && seen.emptied < known.window.to.clock &&
               reader_->count_read(connection, known.window) < known.window.entries_read) {
      gaps().report("the server has lost commits whose events had fired");
    }
    known.log = reader_->log().name;
    known.log_identity = seen.identity;
  }

  void begin_window(pg::Connection& connection, const Look& seen) {
    CaptureProgress& known = progress();
    note_server(connection, seen);
    const LogMark from = resumed_mark();
    note_emptied(seen.emptied, from);
    if (!seen.has_own_function) gaps().report("the trigger's function or its log was altered");
    // A restore or an upgrade has made the table, the log and the triggers anew, all from one moment.
    const bool is_restored = std::exchange(known.log_numbering, seen.numbering) != seen.numbering;
    if (is_restored) known.parts = seen.parts;
    std::map<std::int64_t, std::int64_t> files;
    for (const TablePart& part : known.parts) files[part.oid] = part.file;
    for (const TablePart& part : gaps().begin(seen.parts)) {
      if (!known.gap.empty() || reader_->came_empty(connection, part, from)) continue;
      gaps().report(fmt::format("its partition {} was attached with rows, or truncated unseen", part.name));
    }
    for (const TablePart& part : known.parts) {
      const bool was_unguarded = part.has_unexplained_file || (part.is_gone && part.truncate_trigger.empty());
      if (was_unguarded && spec_.fires_deletes && known.gap.empty() &&
          reader_->hides_truncate(connection, part, files[part.oid], from))
        gaps().report(
            fmt::format("{} was truncated or rewritten while it had no trigger for TRUNCATE", part.name));
    }
    note_table();
    known.log_bytes = seen.bytes;
    known.mark = seen.mark;
    known.window.is_open = false;
    if (seen.last == 0) return gaps().end();
    last_window_ = std::move(known.window);
    known.window = {.from = from,
                    .to = seen.mark,
                    .first = seen.first,
                    .last = seen.last,
                    .read_upto = seen.first - 1,
                    .is_open = true,
                    .is_restored = is_restored};
  }

  // It leaves the window open if the budget is spent.
  Generator<Batch> read_window(pg::Connection& connection, PollRequest request, const Look& seen) {
    LogWindow& window = progress().window;
    capture::LoggedChanges logged(connection, spec_, *shape_, store_, seen);
    std::future<capture::LogPage> next;
    while (window.is_open && request.budget != 0) {
      const capture::LogPage page =
          next.valid() ? next.get() : reader_->read(connection, window, request.budget);
      window.read_upto = page.end;
      // The server works on the next page while this one is saved.
      if (page.end < window.last && !request.budget) {
        next = std::async(std::launch::async, &capture::LogReader::read, &*reader_, std::ref(connection),
                          window, std::nullopt);
      }
      GapFinder finder = gaps();
      if (!window.is_skipped) {
        note_emptied(page.emptied, window.from);
        for (const capture::Entry& entry : page.entries) finder.note(entry);
      }
      Batch batch{.rows_read = page.count, .may_stop = true};
      CursorEdit edit;
      const std::optional<std::string>& read_upto = progress().read_upto_key;
      batch.changes = read_upto && !window.is_skipped
                          ? logged.of(page.entries, Position::decode(*read_upto), edit)
                          : logged.of(page.entries);
      if (!window.is_skipped) finder.report(logged.gap());
      polled_.drop_from(batch.changes);
      if (window.is_skipped) skip(batch);
      window.entries_read += page.count;
      window.is_open = page.end < window.last;
      if (!window.is_open) finder.end();
      // The last window with entries is the evidence that a server has lost nothing.
      if (!window.is_open && window.entries_read == 0) window = std::exchange(last_window_, {});
      spend(request, batch);
      batch.checkpoint = checkpoint(std::move(edit));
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
  bool has_another_key() {
    return progress().read_upto_key && progress().read_by_key != names_of(shape_->key);
  }

  ChosenRows read_page_of_table(pg::Connection& connection, const PollRequest& request) {
    const std::int64_t most = std::min<std::int64_t>(PageSize::most_rows, request.budget.value_or(INT64_MAX));
    return read_chosen(connection, request,
                       {.after = *progress().read_upto_key, .most = static_cast<std::size_t>(most)});
  }

  Batch batch_of(pg::Connection& connection, const PollRequest& request, ChosenRows page) {
    Batch batch{.changes = std::move(page.rows), .may_stop = true};
    batch.rows_read = std::ssize(batch.changes);
    capture::LoggedChanges(connection, spec_, *shape_, store_).drop_changed(batch.changes);
    for (Change& row : batch.changes) row.was_there_at_start = true;
    spend(request, batch);
    progress().read_upto_key = page.next;
    batch.checkpoint = checkpoint({.forget_copy = !page.next});
    return batch;
  }

  Generator<Batch> whole_poll(pg::Connection& connection, PollRequest request) {
    if (!has_started() && spec_.captures) co_yield start(connection, request);
    if (!has_started() && spec_.captures) co_return;
    if (!has_started()) {
      co_yield start_polling(connection, request, {});
      co_return;
    }
    std::optional<Uncommitted> writers;
    if (!spec_.captures) writers = uncommitted(connection);
    Look seen;
    bool is_done = false;
    while (!is_done && request.budget != 0) {
      if (!reader_) describe(connection);
      if (has_another_key()) {
        progress().read_upto_key = Position().encode();
        progress().read_by_key = names_of(shape_->key);
        CursorEdit forget_keys{.forget_copy = true};
        Batch restarted{.checkpoint = checkpoint(std::move(forget_keys))};
        co_yield restarted;
      }
      std::optional<ChosenRows> page;
      const bool resumes = progress().window.is_open;
      if (progress().read_upto_key && !resumes) page = read_page_of_table(connection, request);
      std::optional<Look> looked = try_look(connection);
      if (!looked && !spec_.captures) gaps().report("its log was removed before the job had read the rest");
      if (!looked && !spec_.captures) throw_if_gap();
      if (!looked) throw missing_log();
      if (has_another_key()) continue;
      seen = std::move(*looked);
      if (resumes) {
        note_server(connection, seen);
      } else {
        begin_window(connection, seen);
      }
      co_yield read_window(connection, request, seen);
      if (progress().window.is_open) break;
      if (!resumes) polled_ = capture::PolledChanges();
      if (page && std::ssize(page->rows) <= request.budget.value_or(INT64_MAX)) {
        Batch batch = batch_of(connection, request, std::move(*page));
        co_yield batch;
      }
      is_done = !resumes && !progress().read_upto_key;
      // A job that never catches up must not let its log grow for that reason.
      needs_emptying_ = seen.needs_emptying;
      if (is_emptying_due() && progress().mark.life == seen.mark.life) co_yield empty_log(connection);
    }
    if (!is_done) co_return throw_if_gap();
    if (is_worth_saving()) {
      Batch noted{.checkpoint = checkpoint()};
      co_yield noted;
    }
    is_trusted_ = true;
    throw_if_gap();
    if (const std::string flaw = flaw_in(seen); !flaw.empty()) throw needs_sql(flaw);
    if (!spec_.captures) {
      co_yield start_polling(connection, request, writers);
      co_return;
    }
    result_.caught_up = true;
  }

  Generator<Batch> empty_log(pg::Connection& connection) {
    Batch saved{.checkpoint = checkpoint({}, true)};
    co_yield saved;
    emptied_ = Stopwatch::now();
    progress().log_bytes = reader_->empty(connection, progress().mark);
  }

  Uncommitted uncommitted(pg::Connection& connection) const {
    ActivityProbe probe;
    SqlTableReader reader(spec_, probe);
    reader.use(connection, {});
    return reader.uncommitted();
  }

  // The poller starts as for a table that could not be read at some moment: what was written since then
  // fires.
  Generator<Batch> start_polling(pg::Connection& connection, PollRequest request,
                                 std::optional<Uncommitted> writers) {
    is_trusted_ = false;
    TableSpec polled = spec_;
    describe(connection);
    progress_ = {.columns = *shape_->history};
    progress_.awaited = {spec_.name.text(), shape_->database};
    if (writers) {
      const pg::Rows server =
          polling_.server.read(connection, [&] { return pg::Sql("SELECT ") << polling_.server.columns(); });
      progress_.awaited->system = ServerReader::parse(server).system;
      progress_.awaited->writers = std::move(writers);
      polled.start = {};
    } else {
      // This matches no table, so the job starts as any other does.
      progress_.awaited->name.clear();
    }
    Batch noted{.checkpoint = checkpoint({}, true)};
    co_yield noted;
    poller_ = polling_.open(std::move(polled));
    for (auto batches = poller_->poll(connection, request); std::optional<Batch> batch = batches.next();) {
      const bool is_first = batch->is_first;
      co_yield *batch;
      if (is_first) break;
    }
    result_.caught_up = true;
  }

  TableSpec spec_;
  CursorStore& store_;
  const PollingParts polling_;
  std::unique_ptr<Source> table_reader_;
  std::unique_ptr<Source> poller_;  // Only while the job changes from one way to the other.
  std::optional<Look> before_last_poll_;
  capture::PolledChanges polled_;

  std::optional<TableShape> shape_;
  Stopwatch::time_point described_;
  std::optional<capture::LogReader> reader_;

  Progress progress_;
  Progress saved_;
  std::int64_t revision_ = 0;
  bool is_trusted_ = false;
  LogWindow last_window_;
  PollResult result_;
  std::optional<std::string> idle_mark_;  // The database had this commit mark before the last whole poll.
  bool needs_emptying_ = false;
  std::optional<Stopwatch::time_point> emptied_;
};

}  // namespace

std::unique_ptr<Source> open_capture_source(TableSpec spec, CursorStore& store, PollingParts polling) {
  return std::make_unique<CaptureSource>(std::move(spec), store, std::move(polling));
}

}  // namespace rowcall
