#include <doctest/doctest.h>
#include <fmt/core.h>

#include <random>

#include "core/log.hpp"
#include "cursor/poller.hpp"
#include "tests/cursor/simulation/memory_reader.hpp"
#include "tests/cursor/simulation/memory_store.hpp"
#include "tests/cursor/simulation/oracle.hpp"

// The whole poller, on a table in memory. A seed draws a job, its writers, and what befalls them.
// Not drawn: migrations and swapped tables, a table without a key or an xmin, a standby, rows dated in the
// future, an edit of `cursor` or `key`, a rewind to before the start of the job or of its copy, a restore
// that leaves no trace in the server's log, and two restarts of the server between two polls.
namespace rowcall::simulation {
namespace {

using namespace std::chrono_literals;

class History {
 public:
  enum class End { delivered, stopped };

  explicit History(unsigned seed) : random_(seed) {}

  End run() try {
    draw_job();
    for (int steps = 8 + below(16); steps > 0; --steps) take_step();
    settle();
    oracle_->check_end();
    return End::delivered;
  } catch (const Stopped& stop) {
    // A sequence looks set back if the newest row goes and a lower id comes.
    const bool has_cause =
        has_gone_back_ || (has_deleted_ && (pools_ids_ || reuses_keys_) && !server_.has_random_keys);
    if (!has_cause) throw Violation(fmt::format("the job has stopped for no reason: {}", stop.what()));
    return End::stopped;
  }

  const std::string& story() const { return story_; }

 private:
  int below(std::size_t limit) { return static_cast<int>(random_() % limit); }
  bool chance(int percent) { return below(100) < percent; }
  void tell(const std::string& line) { story_ += "\n  " + line; }

  void draw_events() {
    const int events = below(4);
    spec_.fires_inserts = !spec_.keeps_copy || events != 0;
    spec_.fires_updates = spec_.keeps_copy && events != 1;
  }

  void draw_job() {
    const int cursor = below(3);
    if (cursor > 0) spec_.cursor = pg::Identifier::from_catalog(cursor == 1 ? "id" : "ts");
    server_.has_random_keys = cursor != 1 && chance(40);
    spec_.keeps_copy = chance(45);
    draw_events();
    spec_.where = chance(25) ? "1" : "";
    spec_.lookback = chance(50) ? 0s : 2s;
    spec_.sweep_rows = 3 + below(8);
    if (chance(15)) spec_.sweep_rows = chance(50) ? std::optional<std::int64_t>(INT64_MAX) : std::nullopt;
    if (chance(30)) max_rows_ = 1 + below(5);
    rows_per_page_ = 2 + below(7);
    is_service_ = chance(50);
    pools_ids_ = chance(50);
    reuses_keys_ = chance(20);
    backdates_ = chance(50);
    edits_job_ = chance(30);
    restarts_server_ = chance(30);
    unrest_ = chance(30) ? 0 : 4 + below(12);

    for (int rows = below(14); rows > 0; --rows) {
      server_.clock += Duration(below(700));
      end(insert(begin()), true);
    }
    if (chance(20)) spec_.start = {Start::Kind::beginning};
    if (spec_.cursor && !server_.disk.rows.empty() && chance(15)) {
      const Row& row = any_row();
      spec_.start = {Start::Kind::value, std::to_string(cursor == 1 ? row.id : row.ts)};
    }
    story_.clear();
    for (const auto& [id, row] : server_.disk.rows) story_ += " " + text_of(row);
    story_ = "\n  old rows:" + story_;
    tell_job("job");
    oracle_.emplace(server_, spec_);
    start_process();
    if (chance(15)) reset();
  }

  void tell_job(const char* verb) {
    const std::array starts{"now", "beginning", spec_.start.value.c_str()};
    tell(fmt::format(
        "{}: cursor={} keys={} events={}{}{} start={} where=w<{} lookback={}ms sweep_rows={} "
        "max_rows_per_poll={} page={} {}",
        verb, spec_.cursor ? spec_.cursor->name() : "none", server_.has_random_keys ? "random" : "serial",
        spec_.fires_inserts ? "I" : "", spec_.fires_updates ? "U" : "", spec_.keeps_copy ? "D" : "",
        starts.at(static_cast<int>(spec_.start.kind)), spec_.where.empty() ? "9" : spec_.where,
        spec_.lookback.count(), spec_.sweep_rows.value_or(0), max_rows_.value_or(0), rows_per_page_,
        is_service_ ? "service" : "once"));
  }

  static std::string text_of(const Row& row) {
    return fmt::format("{}@{}v{}{}", row.id, row.ts, row.version, row.w > 0 ? fmt::format("w{}", row.w) : "");
  }

  // The writers

  int begin() {
    server_.open[++last_transaction_] = {server_.seconds()};
    return last_transaction_;
  }

  const Row& any_row() {
    const Rows& rows = server_.disk.rows;
    return chance(25) ? rows.rbegin()->second : std::next(rows.begin(), below(rows.size()))->second;
  }

  int insert(int id) {
    MemoryServer::Transaction& transaction = server_.open[id];
    Row row{0, transaction.began, chance(20) ? 1 + below(2) : 0, ++last_version_, last_version_};
    bool is_timely = true;
    if (server_.has_random_keys) {
      row.id = 1000 + below(9000);
    } else if (pools_ids_ && !spare_ids_.empty() && chance(25)) {
      row.id = chance(60) ? spare_ids_.back() : spare_ids_[below(spare_ids_.size())];
      std::erase(spare_ids_, row.id);
      is_timely = false;
    } else {
      if (pools_ids_ && chance(30)) spare_ids_.push_back(++server_.disk.sequence);
      row.id = ++server_.disk.sequence;
    }
    if (reuses_keys_ && !deleted_ids_.empty() && chance(25)) {
      row.id = deleted_ids_[below(deleted_ids_.size())];
      is_timely = false;
    }
    if (spec_.cursor && spec_.cursor->name() == "ts") is_timely = !backdates_ || chance(75);
    if (spec_.cursor && spec_.cursor->name() == "ts" && !is_timely) row.ts -= 1 + below(5);
    if (server_.disk.rows.contains(row.id) || server_.is_locked(row.id)) return id;
    if (!is_timely) untimely_.insert(row.birth);
    server_.write(transaction, row.id, row);
    return id;
  }

  int insert_burst(int id) {
    for (int rows = 4 + below(10); rows > 0; --rows) insert(id);
    return id;
  }

  int change(int id, bool deletes) {
    if (server_.disk.rows.empty()) return id;
    MemoryServer::Transaction& transaction = server_.open[id];
    Row row = any_row();
    if (server_.is_locked(row.id)) return id;
    row.version = ++last_version_;
    if (chance(50)) row.ts = std::max(row.ts, transaction.began);
    if (chance(20)) row.w = below(3);
    server_.write(transaction, row.id, deletes ? std::nullopt : std::optional(row));
    if (deletes) deleted_ids_.push_back(row.id);
    has_deleted_ |= deletes;
    return id;
  }

  void end(int id, bool commits) {
    const MemoryServer::Transaction& transaction = server_.open[id];
    if (commits && !transaction.writes.empty()) {
      std::string line = fmt::format("{}T{} commits", is_polling_ ? "    " : "", id);
      for (const auto& [key, row] : transaction.writes)
        line += !row ? fmt::format(" -{}", key) : (row->birth == row->version ? " +" : " ~") + text_of(*row);
      tell(line);
      if (oracle_) oracle_->note_commit(transaction, untimely_);
    }
    server_.end(id, commits);
  }

  void write() {
    const int draw = below(100);
    if (draw < 25 && !server_.open.empty()) {
      const int id = std::next(server_.open.begin(), below(server_.open.size()))->first;
      return end(chance(30) ? insert(id) : id, chance(90));
    }
    const int id = begin();
    if (draw < 65) insert(id);
    if (draw >= 65 && draw < 92) change(id, draw >= 83);
    if (draw >= 92) insert_burst(id);
    if (server_.open.size() > 3 || chance(70)) return end(id, true);
    tell(fmt::format("{}T{} stays open", is_polling_ ? "    " : "", id));
  }

  // The agent

  void start_process() {
    poller_.emplace(spec_, reader_.emplace(server_, spec_, rows_per_page_, [this] { meanwhile(); }), store_);
  }

  void meanwhile() {
    if (is_polling_ && chance(unrest_)) write();
  }

  PollRequest request(std::optional<std::int64_t>& budget, Duration sweep_every) {
    return {.due = reader_->steady_now(),
            .budget = budget,
            .sweep_every = sweep_every,
            .sweeps_between_polls = is_service_};
  }

  void commit(const Batch& batch) {
    if (!batch.checkpoint) return;
    store_.write(*batch.checkpoint);
    const SourceStatus status = poller_->progress().status();
    std::string line = batch.starts_watching ? " watching" : "";
    for (const Change& change : batch.changes)
      line += fmt::format(" {} v{}", name_of(change.kind), version_in(change.row));
    if (!line.empty()) tell("    >" + line);
    oracle_->note_batch(batch, status);
  }

  // The agent may stop where a batch allows it, and crash before or after any commit.
  void run(const char* what, Generator<Batch> batches) {
    tell(what);
    is_polling_ = true;
    const int mishaps = unrest_ > 0 && chance(35) ? 12 : 0;
    bool crashes = false;
    for (Generator<Batch> going = std::move(batches); std::optional<Batch> batch = going.next();) {
      crashes = chance(mishaps);
      if (!crashes || chance(50)) commit(*batch);
      if (!crashes && !(batch->may_stop && chance(mishaps))) continue;
      tell(crashes ? "    crash" : "    stop");
      break;
    }
    is_polling_ = false;
    if (!crashes && poller_->result().caught_up) has_seen_server_ = true;
    if (crashes) start_process();
  }

  void reset() {
    std::optional<std::int64_t> unlimited;
    run("reset", poller_->reset(request(unlimited, 0s), spec_.start));
    start_process();
  }

  void poll(Duration sweep_every) {
    std::optional<std::int64_t> budget = max_rows_;
    run("poll", poller_->poll(request(budget, sweep_every)));
    while (is_service_ && budget != 0 && poller_->sweep_owed_since(sweep_every) &&
           (unrest_ == 0 || chance(70)))
      run("sweep slice", poller_->sweep_slice(request(budget, sweep_every)));
    if (!is_service_ && chance(50)) start_process();
  }

  void edit_job() {
    const TableSpec before = spec_;
    if (chance(70)) {
      spec_.keeps_copy = !spec_.keeps_copy;
      draw_events();
    } else {
      spec_.where = std::array{"", "1", "2"}.at(below(3));
    }
    if (spec_.keeps_copy != before.keeps_copy) fallback_.reset();
    tell_job("edit");
    oracle_->note_edit(before);
    start_process();
  }

  void restart_server() {
    const Rows before = server_.disk.rows;
    const bool goes_back = fallback_ && chance(75);
    const bool is_promoted = goes_back && chance(50);
    tell(!goes_back    ? "the server restarts"
         : is_promoted ? "failover to the fallback"
                       : "crash to the fallback");
    server_.restart(goes_back ? fallback_ : std::nullopt, is_promoted);
    std::erase_if(spare_ids_, [&](std::int64_t id) { return id > server_.disk.sequence; });
    std::erase_if(deleted_ids_,
                  [&](std::int64_t id) { return !server_.has_random_keys && id > server_.disk.sequence; });
    if (goes_back) oracle_->note_rewind(before);
    has_gone_back_ |= goes_back;
    has_seen_server_ = false;
    fallback_.reset();
    poller_->forget_shape();
  }

  void take_step() {
    server_.clock += Duration(chance(8) ? 70'000 : below(1500));
    const int draw = below(100);
    if (draw < 8) {
      for (int rows = 0; rows < 3; ++rows) end(insert(begin()), true);
      end(insert_burst(begin()), true);
    } else if (draw < 48) {
      write();
    } else if (draw < 80 || !oracle_->is_watching()) {
      poll(spec_.cursor ? 5min : chance(50) ? 0s : 5min);
    } else if (draw < 84) {
      poll(0s);
    } else if (draw < 86) {
      ++server_.catalog_version;
    } else if (edits_job_ && draw < 93) {
      edit_job();
    } else if (restarts_server_ && fallback_ && has_seen_server_) {
      restart_server();
    }
    if (restarts_server_ && !fallback_ && has_seen_server_ && oracle_->is_watching() && chance(50)) {
      fallback_ = server_.disk;
      tell("the server's fallback is here");
    }
  }

  void settle() {
    unrest_ = 0;
    while (!server_.open.empty()) end(server_.open.begin()->first, true);
    // The first whole poll may only end a sweep that had begun earlier.
    for (int whole = 0, polls = 0; whole < 2;) {
      if (++polls > 300) throw Violation("the job never catches up");
      server_.clock += 6min;
      std::optional<std::int64_t> budget = max_rows_;
      run("poll", poller_->poll(request(budget, 5min)));
      while (budget != 0 && poller_->sweep_owed_since(5min))
        run("sweep slice", poller_->sweep_slice(request(budget, 5min)));
      if (poller_->result().caught_up && budget != 0) ++whole;
    }
  }

  std::mt19937 random_;
  std::string story_;
  MemoryServer server_;
  std::optional<MemoryServer::Disk> fallback_;
  TableSpec spec_{pg::QualifiedName::parse("t")};
  MemoryStore store_;
  std::optional<MemoryReader> reader_;
  std::optional<Poller> poller_;
  std::optional<Oracle> oracle_;

  std::optional<std::int64_t> max_rows_;
  int rows_per_page_ = 0;
  int unrest_ = 0;  // The percent of a poll's statements that a writer comes before.
  bool is_service_ = false;
  bool pools_ids_ = false;
  bool reuses_keys_ = false;
  bool backdates_ = false;
  bool edits_job_ = false;
  bool restarts_server_ = false;

  int last_transaction_ = 0;
  int last_version_ = 0;
  std::vector<std::int64_t> spare_ids_;
  std::vector<std::int64_t> deleted_ids_;
  std::set<int> untimely_;
  bool is_polling_ = false;
  bool has_deleted_ = false;
  bool has_gone_back_ = false;
  bool has_seen_server_ = false;
};

unsigned from_environment(const char* name, unsigned otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoul(value) : otherwise;
}

TEST_CASE("every change that is committed after the start fires, and nothing else does") {
  log::configure(log::Level::error, log::Format::text);
  const unsigned first = from_environment("ROWCALL_SIMULATION_SEED", 1);
  const unsigned count = from_environment("ROWCALL_SIMULATION_HISTORIES", 1000);
  unsigned stopped = 0;
  std::string failures;
  std::string shortest;
  for (unsigned seed = first; seed < first + count; ++seed) {
    History history(seed);
    try {
      stopped += static_cast<unsigned>(history.run() == History::End::stopped);
    } catch (const std::exception& failure) {
      failures += fmt::format("\nseed {}: {}", seed, failure.what());
      const std::string story = fmt::format("\nseed {}:{}\n  {}", seed, history.story(), failure.what());
      if (shortest.empty() || story.size() < shortest.size()) shortest = story;
    }
  }
  if (!failures.empty()) FAIL(failures.substr(0, 3000) << "\nThe shortest of these histories is" << shortest);
  // A job that stopped at every doubt would keep the promise too.
  CHECK(stopped <= 1 + count / 50);
}

}  // namespace
}  // namespace rowcall::simulation
