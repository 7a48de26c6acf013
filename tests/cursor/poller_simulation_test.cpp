#include <doctest/doctest.h>
#include <fmt/core.h>

#include <random>

#include "core/log.hpp"
#include "cursor/poller.hpp"
#include "tests/cursor/simulation/memory_reader.hpp"
#include "tests/cursor/simulation/memory_store.hpp"
#include "tests/cursor/simulation/oracle.hpp"

// The whole poller, on a table in memory. A seed draws a job, its writers, and what befalls them.
// Not drawn: a dropped or retyped column, a table without a key or an xmin, a standby, rows dated in the
// future, an edit of `key`, an edit of `cursor` with a small `sweep_rows`, a rewind to before a migration or
// the start of the job or of its copy, and a restore that leaves no trace in the server's log.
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
    const bool has_cause = has_gone_back_ || cannot_know_ ||
                           (has_deleted_ && (pools_ids_ || reuses_keys_) && !server_.has_random_keys);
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
    if (chance(30)) spec_.sweep_rows = chance(75) ? std::optional<std::int64_t>(INT64_MAX) : std::nullopt;
    spec_.folds_older_rows = spec_.sweep_rows != INT64_MAX && chance(75);
    if (chance(30)) max_rows_ = 1 + below(5);
    rows_per_page_ = 2 + below(7);
    is_service_ = chance(50);
    sweeps_when_written_ = is_service_ && chance(60);
    pools_ids_ = chance(50);
    reuses_keys_ = chance(20);
    backdates_ = chance(50);
    edits_job_ = chance(30);
    restarts_server_ = chance(30);
    migrates_ = chance(40);
    server_.has_birthmarks = chance(60);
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
        "{}: cursor={} keys={} events={}{}{} start={} where=w<{} lookback={}ms sweep_rows={}{} "
        "max_rows_per_poll={} page={} {}",
        verb, spec_.cursor ? spec_.cursor->name() : "none", server_.has_random_keys ? "random" : "serial",
        spec_.fires_inserts ? "I" : "", spec_.fires_updates ? "U" : "", spec_.keeps_copy ? "D" : "",
        starts.at(static_cast<int>(spec_.start.kind)), spec_.where.empty() ? "9" : spec_.where,
        spec_.lookback.count(), spec_.sweep_rows.value_or(0), spec_.folds_older_rows ? "+folded" : "",
        max_rows_.value_or(0), rows_per_page_, is_service_ ? "service" : "once"));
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
    if (server_.x) row.x = std::atoi(server_.x->first_value.json.value_or("-3").c_str());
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
    // Limit: if each row has a default of its own, a rewrite hides which of them were written before it.
    const bool fills = server_.x && chance(40) && (server_.x->first_value.json || !was_swapped_);
    was_x_filled_ |= fills;
    row.version_shown = !fills ? 0 : row.version_shown != 0 ? row.version_shown : row.version;
    row.version = ++last_version_;
    if (fills) row.x = row.version;
    if (!fills && chance(50)) row.ts = std::max(row.ts, transaction.began);
    if (!fills && chance(20)) row.w = below(3);
    has_changed_rows_ = true;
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

  // The migrations

  void add_column() {
    const std::array<FirstValue, 3> defaults{{{"null"}, {"-7"}, {}}};
    const FirstValue& first = defaults.at(below(defaults.size()));
    tell("ADD x DEFAULT " + first.json.value_or("random()"));
    first.json ? static_cast<void>(server_.alter()) : rewrite();
    server_.x = {.first_value = first, .definer = server_.definers[0]};
    for (auto& [id, row] : server_.disk.rows)
      row.x = first.json ? std::atoi(first.json->c_str()) : -1 - below(99);
    was_x_altered_ = true;
  }

  void rewrite() {
    server_.rewrite();
    cannot_know_ |= spec_.keeps_copy || oracle_->is_copying() ? !has_settled_ : false;
  }

  // Only a row of billions of transactions ago can show another id than its writer's, so it is one of the
  // first. Limit: a first copy, an edit of `where` and a listing take such a row for a written one.
  void freeze() {
    if (!has_settled_ || !oracle_->is_copy_built() || edits_job_ || restarts_server_ || migrates_) return;
    for (const auto& [id, row] : server_.disk.rows) {
      if (!oracle_->is_old(row) || chance(50)) continue;
      server_.freeze(id, chance(30) ? 2 : server_.disk.next_xid - 5 + below(20));
      tell(fmt::format("{} is frozen, with the xmin {}", id, row.xmin));
    }
  }

  // After the table or the cluster was replaced, only what the rows hold shows that they are the same.
  void note_swap() {
    was_swapped_ = true;
    cannot_know_ |= has_changed_rows_ && (!server_.has_birthmarks || reuses_keys_);
  }

  void migrate() {
    if (!oracle_->is_watching() || !has_seen_server_) return;
    while (!server_.open.empty()) end(server_.open.begin()->first, true);
    fallback_.reset();
    const int draw = below(100);
    const bool hides_writes = server_.x && !server_.x->first_value.json && was_x_altered_ && was_x_filled_;
    if (!server_.x && draw < 45) {
      add_column();
    } else if (draw < 45 && !was_swapped_) {
      server_.x->name += 'x';
      server_.alter();
      was_x_altered_ = true;
      tell("RENAME x");
    } else if (draw < 60 && !hides_writes) {
      rewrite();
      tell("the table is rewritten");
    } else if (draw < 90 && !hides_writes && !(was_x_altered_ && server_.x->name != "x") &&
               (!spec_.cursor ? server_.has_birthmarks || !has_changed_rows_ : true)) {
      rewrite();
      ++server_.storage.table_oid;
      server_.storage.sequence_file += below(2);
      note_swap();
      tell("the table is swapped");
    }
  }

  // The agent

  void start_process() {
    poller_.emplace(polled_spec_ = spec_,
                    reader_.emplace(server_, spec_, rows_per_page_, [this] { meanwhile(); }), store_);
  }

  void meanwhile() {
    if (is_polling_ && chance(unrest_)) write();
    if (is_polling_ && migrates_ && unrest_ > 0 && below(300) == 0) migrate();
  }

  PollRequest request(std::optional<std::int64_t>& budget, Duration sweep_every) {
    return {.due = reader_->steady_now(),
            .budget = budget,
            .sweep_every = sweep_every,
            .sweeps_between_polls = is_service_,
            .is_one_of_a_series = is_service_,
            .sweeps_when_written = sweeps_when_written_ && spec_.cursor && sweep_every > 0s,
            .must_pause = [this] { return chance(60); }};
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
    reader_->use();
    try {
      for (Generator<Batch> going = std::move(batches); std::optional<Batch> batch = going.next();) {
        crashes = chance(mishaps);
        if (!crashes || chance(50)) commit(*batch);
        if (!crashes && !(batch->may_stop && chance(mishaps))) continue;
        tell(crashes ? "    crash" : "    stop");
        break;
      }
    } catch (const TableChanged&) {
      poller_->forget_shape();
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
    const int columns_version = server_.columns_version;
    oracle_->note_poll_begins();
    run("poll", poller_->poll(request(budget, sweep_every)));
    // A poll that is skipped has not described the table.
    if (poller_->result().caught_up && !server_.disk.rows.empty() && poller_->shape() != nullptr &&
        poller_->shape()->columns_version == std::to_string(server_.columns_version)) {
      oracle_->note_poll_has_ended();
      has_settled_ = true;
      if (columns_version == server_.columns_version) was_swapped_ = was_x_altered_ = was_x_filled_ = false;
    }
    while (is_service_ && budget != 0 && poller_->sweep_owed(request(budget, sweep_every)) &&
           (unrest_ == 0 || chance(70)))
      run("sweep slice", poller_->sweep_slice(request(budget, sweep_every)));
    if (!is_service_ && chance(50)) start_process();
  }

  void edit_job() {
    const TableSpec before = spec_;
    const bool may_edit_cursor =
        spec_.sweep_rows == INT64_MAX && spec_.start.kind != Start::Kind::value && !restarts_server_;
    if (may_edit_cursor && chance(70)) {
      const int cursor = below(server_.has_random_keys ? 2 : 3);
      spec_.cursor.reset();
      if (cursor > 0) spec_.cursor = pg::Identifier::from_catalog(cursor == 1 ? "ts" : "id");
      // A job that is gaining a copy has only half of its record of what has fired.
      cannot_know_ |= oracle_->is_copying();
    } else if (chance(70)) {
      spec_.keeps_copy = !spec_.keeps_copy;
      draw_events();
    } else {
      spec_.where = std::array{"", "1", "2"}.at(below(3));
    }
    if (spec_.keeps_copy != before.keeps_copy) fallback_.reset();
    has_settled_ = false;
    tell_job("edit");
    oracle_->note_edit(before);
    start_process();
  }

  // Nothing is lost, and nothing on the server says so.
  void replace_server() {
    if (chance(50)) {
      tell("it was switched over before that");
      server_.restart(server_.disk, true);
      server_.clock += 1s;
      server_.restart(std::nullopt, false);
      cannot_know_ |= has_deleted_;
    } else if (!was_x_altered_ && (spec_.cursor || server_.has_birthmarks || !has_changed_rows_)) {
      tell("it is upgraded");
      server_.storage.system += '+';
      ++server_.catalog_version;
      note_swap();
    }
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
    if (!goes_back && migrates_) replace_server();
    has_gone_back_ |= goes_back;
    has_seen_server_ = false;
    fallback_.reset();
    poller_->forget_shape();
  }

  void take_step() {
    server_.clock += Duration(chance(8) ? 70'000 : below(1500));
    if (chance(30)) server_.reported_writes = chance(90) ? server_.disk.writes : 0;
    if (chance(10)) freeze();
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
    } else if (migrates_ && draw < 92 && chance(70)) {
      migrate();
    } else if (edits_job_ && draw < 95) {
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
    // Nor does each cover all folded rows.
    for (int whole = 0, polls = 0; whole < (poller_->shape() && poller_->progress().sweep.folded ? 8 : 2);) {
      if (++polls > 300) throw Violation("the job never catches up");
      server_.clock += 6min;
      std::optional<std::int64_t> budget = max_rows_;
      run("poll", poller_->poll(request(budget, 5min)));
      while (budget != 0 && poller_->sweep_owed(request(budget, 5min)))
        run("sweep slice", poller_->sweep_slice(request(budget, 5min)));
      if (poller_->result().caught_up && budget != 0) ++whole;
    }
  }

  std::mt19937 random_;
  std::string story_;
  MemoryServer server_;
  std::optional<MemoryServer::Disk> fallback_;
  TableSpec spec_{pg::QualifiedName::parse("t")};
  TableSpec polled_spec_ = spec_;
  MemoryStore store_;
  std::optional<MemoryReader> reader_;
  std::optional<Poller> poller_;
  std::optional<Oracle> oracle_;

  std::optional<std::int64_t> max_rows_;
  int rows_per_page_ = 0;
  int unrest_ = 0;  // The percent of a poll's statements that a writer comes before.
  bool is_service_ = false;
  bool sweeps_when_written_ = false;
  bool pools_ids_ = false;
  bool reuses_keys_ = false;
  bool backdates_ = false;
  bool edits_job_ = false;
  bool restarts_server_ = false;
  bool migrates_ = false;
  bool has_settled_ = false;  // A poll has caught up since the job was started or edited.
  bool cannot_know_ = false;  // Something has happened after which the job may stop.
  bool has_changed_rows_ = false;
  bool was_swapped_ = false;  // Since the last whole poll, and likewise the next two.
  bool was_x_altered_ = false;
  bool was_x_filled_ = false;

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
