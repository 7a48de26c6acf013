#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <system_error>
#include <utility>

#include "agent/state/sqlite/file_store.hpp"
#include "agent/state/sqlite/overwrite_watch.hpp"
#include "core/log.hpp"
#include "core/rest.hpp"

// What a running agent does when its files are deleted, replaced or overwritten.
namespace rowcall::state {
namespace {

namespace fs = std::filesystem;
using Overwritten = OverwriteWatch::Overwritten;

// Unlike resolved(), this also follows a link whose target is gone.
fs::path link_target(fs::path path) {
  constexpr int most_links = 40;
  std::error_code ignored;
  for (int links = 0; links < most_links && fs::is_symlink(path, ignored); ++links)
    path = path.parent_path() / fs::read_symlink(path, ignored);
  return resolved(path);
}

void unlink_if_same(const fs::path& path, const std::optional<FileId>& id) {
  if (FileId::at(path) == id) ::unlink(path.c_str());
}

// An open connection can still read a deleted file and its WAL, so it holds the whole state. To save that,
// the guard holds up all connections of this process, copies the state to a new file, and reopens them.
class SqliteGuard : public Guard {
 public:
  SqliteGuard(std::vector<std::shared_ptr<File>> connections, AgentLock& lock, fs::path configured)
      : connections_(std::move(connections)), lock_(lock), configured_(std::move(configured)) {
    note_open_files(lock_.file(), file_.ids());
    if (present_files() != file_.ids()) return;
    watch();
    watch_->renew_mark(file_);
  }

  std::optional<std::string> check(Urgency urgency) override {
    const StateFileIds present = present_files();
    const std::optional<FileId> present_lock = FileId::at(lock_path(state_));
    const bool has_files = present == file_.ids();
    const bool has_lock = present_lock == FileId::of(lock_.file());
    // An agent that has made a lock of its own has written marks of its own too.
    const Overwritten overwritten =
        watch_ && (has_lock || !present_lock) ? watch_->look() : Overwritten::nothing;
    if (overwritten == Overwritten::nothing && has_files && has_lock) {
      note_open_files(lock_.file(), present);
      if (watch_) watch_->renew_mark(file_);
      return std::nullopt;
    }

    state_ = link_target(configured_);
    if (overwritten != Overwritten::nothing ||
        (present.main_file && present.main_file != file_.ids().main_file))
      give_way(overwritten);

    std::string what = fmt::format("the state file {}", state_.string());
    if (present.main_file) {
      const bool has_log = present.log == file_.ids().log;
      what = (has_files ? lock_path(state_) : has_log ? index_path(state_) : log_path(state_)).string();
      what += ", which belongs to the state file,";
    }
    what += " was deleted or moved while the agent was running";
    if (repair_failure_ && urgency == Urgency::routine && Stopwatch::now() < next_repair_)
      throw Failure(*repair_failure_);
    repair(what, has_files);
    return what + "; the agent has put it back, and nothing is lost";
  }

 private:
  // The main file is looked up by its configured name, so that a changed symbolic link counts too.
  StateFileIds present_files() const {
    return {FileId::at(configured_), FileId::at(log_path(state_)), FileId::at(index_path(state_))};
  }

  void watch() {
    if (watch_) watch_->abandon();
    watch_ = std::make_shared<OverwriteWatch>(state_);
    for (const auto& connection : connections_)
      connection->checkpoint_only_if([watch = watch_] { return watch->look() == Overwritten::nothing; });
  }

  std::vector<std::unique_lock<std::recursive_mutex>> hold_all() {
    std::vector<std::unique_lock<std::recursive_mutex>> locks;
    std::ranges::transform(connections_, std::back_inserter(locks), &File::hold);
    return locks;
  }

  void abandon_all() {
    for (const auto& connection : connections_) connection->abandon();
    if (watch_) watch_->abandon();
  }

  // False if another agent has the lock by now.
  bool regain_lock() {
    if (FileId::at(lock_path(state_)) == FileId::of(lock_.file())) return true;
    std::optional<AgentLock> lock = AgentLock::take(state_);
    if (!lock) return false;
    lock_ = std::move(*lock);
    // This makes commands wait until the state is back.
    note_open_files(lock_.file(), file_.ids());
    return true;
  }

  void repair(const std::string& what, bool has_files) {
    const auto start = Stopwatch::now();
    bool has_lock = false;
    try {
      has_lock = regain_lock();
      if (!has_files) write_back();
      watch();
    } catch (const Displaced&) {
      throw;
    } catch (const std::exception& failure) {
      // Each attempt holds up all jobs, and one with a large state takes long.
      next_repair_ = Rest{.times_the_cost = 10, .shortest = std::chrono::seconds(1)}.after_turn_since(start);
      repair_failure_.emplace(
          fmt::format("{}, and cannot be put back: {}", what, failure.what()),
          "fix that before the agent stops: it holds the only copy of its state, and keeps trying");
      throw Failure(*repair_failure_);
    }
    repair_failure_.reset();
    if (!has_lock) {
      throw Displaced(fmt::format("{}, and another agent has taken the lock", what),
                      "run only one agent for each state file");
    }
  }

  void write_back() {
    const auto locks = hold_all();
    {
      const Draft draft(state_);
      file_.copy_to(draft.path());
      if (watch_ && watch_->look() != Overwritten::nothing)
        throw Failure("it has been overwritten meanwhile");
      if (!draft.publish(file_.ids().main_file)) throw Failure("another file has taken its place");
    }
    try {
      for (const auto& connection : connections_) connection->reopen(state_);
    } catch (const Failure& failure) {
      abandon_all();
      throw Displaced(fmt::format("the state is back in its place, but {}", failure.what()),
                      "start the agent again");
    }
    note_open_files(lock_.file(), file_.ids());
  }

  // Someone has put another file there on purpose, so it is left as it is. Nobody can tell whether its
  // cursors would skip rows, so no agent may use it until an operator has chosen.
  [[noreturn]] void give_way(Overwritten overwritten) {
    const auto locks = hold_all();
    try {
      const bool is_first = static_cast<bool>(create_private(replaced_path(state_)));
      if (!is_first && errno != EEXIST) throw system_failure("make", replaced_path(state_));
      if (is_first && overwritten == Overwritten::nothing) {
        const Draft draft(state_);
        file_.copy_to(draft.path());
        fs::rename(draft.path(), replaced_path(state_));
      }
    } catch (const std::exception& failure) {
      log::write(log::Level::error, {},
                 fmt::format("cannot set the agent's state aside: {}", failure.what()));
    }
    abandon_all();
    // The next connection would apply this agent's WAL to the replacement.
    if (overwritten != Overwritten::write_ahead_log) {
      unlink_if_same(log_path(state_), file_.ids().log);
      unlink_if_same(index_path(state_), file_.ids().index);
    }
    sync_folder_of(state_);
    const Failure failure = replaced_failure(state_);
    throw Displaced(failure.what(), failure.hint());
  }

  const std::vector<std::shared_ptr<File>> connections_;
  File& file_ = *connections_.front();
  AgentLock& lock_;
  const fs::path configured_;
  fs::path state_ = file_.file();          // Where `configured_` leads.
  std::shared_ptr<OverwriteWatch> watch_;  // Null if the files went away before it could open them.
  std::optional<Failure> repair_failure_;
  Stopwatch::time_point next_repair_;
};

}  // namespace

std::unique_ptr<Guard> FileStore::guard(AgentLock* lock, const fs::path& configured) {
  return std::make_unique<SqliteGuard>(connections_, *lock, configured);
}

}  // namespace rowcall::state
