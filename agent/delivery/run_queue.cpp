#include "agent/delivery/run_queue.hpp"

#include <algorithm>

#include "agent/state/event_log.hpp"

namespace rowcall {
namespace {

constexpr std::size_t most_ready = 2000;
constexpr std::size_t most_bytes_in_memory = std::size_t{8} << 20;
constexpr Duration finished_list_delay{200};

std::size_t size_of(const state::Run& run) {
  return run.event.row.size() + run.event.old_row.size();
}

bool by_position(const state::Run& left, const state::Run& right) {
  return left.position < right.position;
}

}  // namespace

RunQueue::RunQueue(state::Sqlite& state, std::int64_t job, std::int64_t sink)
    : state_(state),
      job_(job),
      runs_(state, sink),
      place_(runs_.place()),
      read_(place_.position),
      any_waiting_(runs_.any_waiting()),
      saved_place_(place_) {
  place_.running = {};
}

void RunQueue::load_due(Time time, std::size_t most, bool only_first) {
  if (!next_due_ || *next_due_ > time) return;
  const auto is_loaded = [&](std::int64_t position) { return loaded_.contains(position); };
  List due;
  for (auto& run : runs_.due_by(time, most - std::min(most, loaded_.size()), only_first, is_loaded)) {
    loaded_.insert(run.position);
    bytes_in_memory_ += size_of(run);
    due.push_back(std::move(run));
  }
  // More may be due already; saving the fate of those in memory will look again.
  next_due_ = runs_.next_due_after(time);
  first_kept_.reset();
  due.sort(by_position);
  // An earlier event may have no saved run, and must not be overtaken.
  while (!due.empty() && read_ < due.back().position) load_chunk();
  ready_.merge(due, by_position);
}

bool RunQueue::load_logged(std::int64_t log_end) {
  if (read_ >= log_end || ready_.size() >= most_ready || bytes_in_memory_ >= most_bytes_in_memory)
    return false;
  load_chunk();
  return true;
}

void RunQueue::load_chunk() {
  std::optional<state::Chunk> chunk = state::read_chunk(state_, job_, read_);
  if (!chunk || chunk->first > read_) throw state_.damaged("a part of the log is missing");
  for (; read_ < chunk->first + std::ssize(chunk->events); ++read_) {
    if (read_ < place_.position || place_.passed.contains(read_)) continue;
    Event& event = chunk->events[read_ - chunk->first];
    const Time due = event.due;
    bytes_in_memory_ += size_of(ready_.emplace_back(state::Run{read_, std::move(event), due}));
  }
}

void RunQueue::leave(const state::Run& run) {
  bytes_in_memory_ -= size_of(run);
  if (run.saved) return;
  if (run.position == place_.position) {
    place_.position = place_.passed.skip_from(run.position + 1);
  } else {
    place_.passed.add(run.position);
  }
}

void RunQueue::finish(List& from, List::iterator run, bool skipped, Time time) {
  leave(*run);
  ++(skipped ? tally_.skipped : tally_.delivered);
  if (finished_.size() == 4 * state::finished_runs_kept) {
    finished_.erase(finished_.begin(), finished_.end() - state::finished_runs_kept);
  }
  finished_.push_back({run->event.id, skipped, run->tries, std::move(run->error), run->duration, time});
  if (run->saved) {
    removed_.splice(removed_.end(), from, run);
  } else {
    from.erase(run);
  }
}

void RunQueue::keep(List& from, List::iterator run) {
  leave(*run);
  tally_.failed += run->failed ? 1 : 0;
  if (!run->failed && !run->event.entity.empty()) kept_groups_.insert(state::group_of(run->event));
  first_kept_ = std::min(first_kept().value_or(run->position), run->position);
  kept_.splice(kept_.end(), from, run);
}

void RunQueue::put_back(List& runs) {
  ready_.merge(runs, by_position);
}

bool RunQueue::waits_behind_another(const state::Run& run) {
  if (run.event.entity.empty()) return false;
  if (!kept_groups_.empty() && kept_groups_.contains(state::group_of(run.event))) return true;
  return (any_waiting_ || !loaded_.empty()) && runs_.waits_behind_another(run);
}

std::optional<std::int64_t> RunQueue::first_kept() {
  if (!first_kept_)
    first_kept_ = runs_.first_position([&](auto position) { return loaded_.contains(position); });
  return *first_kept_;
}

void RunQueue::save(bool everything) {
  const bool with_fates = has_unsaved_fates();
  const bool with_finished =
      !finished_.empty() && (everything || with_fates || since(finished_saved_) > finished_list_delay);
  if (!with_fates && !with_finished && place_ == saved_place_) return;

  state::Transaction transaction(state_);
  runs_.save_place(place_);
  runs_.add_to_tally(tally_);
  if (with_finished) runs_.add_finished(finished_);
  for (const auto& run : kept_) runs_.save(run);
  for (const auto& run : removed_) runs_.remove(run);
  std::set<std::string> groups;
  for (const List* list : {&kept_, &removed_}) {
    for (const auto& run : *list) groups.insert(state::group_of(run.event));
  }
  for (const auto& group : groups) runs_.promote(group);
  if (place_.position != saved_place_.position) state::trim_log(state_, job_);
  const bool any_waiting = with_fates ? runs_.any_waiting() : any_waiting_;
  transaction.commit();

  saved_place_ = place_;
  tally_ = {};
  any_waiting_ = any_waiting;
  if (with_finished) {
    finished_.clear();
    finished_saved_ = Stopwatch::now();
  }
  if (!with_fates) return;
  kept_.splice(kept_.end(), removed_);
  for (const auto& run : kept_) loaded_.erase(run.position);
  kept_.clear();
  kept_groups_.clear();
  next_due_ = Time();
  first_kept_.reset();
}

}  // namespace rowcall
