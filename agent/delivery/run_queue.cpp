#include "agent/delivery/run_queue.hpp"

#include <algorithm>

#include "agent/state/event_codec.hpp"

namespace rowcall {
namespace {

constexpr std::size_t most_ready = 2000;
constexpr std::size_t most_bytes_in_memory = std::size_t{8} << 20;
constexpr std::size_t groups_per_question = 200;
constexpr Duration finished_list_delay{200};

std::size_t size_of(const state::Run& run) {
  return run.event.row.size() + run.event.old_row.size() + run.event.related.size();
}

bool is_earlier(const state::Run& left, const state::Run& right) {
  return left.position < right.position;
}

}  // namespace

RunQueue::RunQueue(state::SinkStore& store, EntityOrder order)
    : store_(store),
      order_(std::move(order)),
      saved_place_(store.place()),
      unsaved_{saved_place_},
      read_(saved_place_.position) {
  place().running = {};
}

void RunQueue::load_due(Time time, std::size_t most, bool by_position) {
  if (!next_due_ || *next_due_ > time) return;
  state::DueRuns due = store_.due_runs({time, most - std::min(most, loaded_.size()), by_position, loaded_});
  due.runs.sort(is_earlier);
  // An earlier event may have no saved run, and must not be overtaken.
  while (!due.runs.empty() && read_ < due.runs.back().position && read_log()) {
  }
  for (const state::Run& run : due.runs) {
    loaded_.insert(run.position);
    bytes_in_memory_ += size_of(run);
  }
  ready_.merge(due.runs, is_earlier);
  // More may be due already; saving what becomes of those in memory will look again.
  next_due_ = due.next_due;
  first_kept_ = due.first_other;
  order_.learn_whether_any_wait(due.any_waiting);
}

bool RunQueue::load_logged() {
  return ready_.size() < most_ready && bytes_in_memory_ < most_bytes_in_memory && read_log();
}

bool RunQueue::read_log() {
  List runs = store_.read_log(std::max(read_, place().position));
  if (runs.empty()) return false;
  read_ = runs.back().position + 1;
  runs.remove_if([&](const state::Run& run) { return place().has_passed(run.position); });
  for (const state::Run& run : runs) bytes_in_memory_ += size_of(run);
  ready_.splice(ready_.end(), runs);
  return true;
}

EntityOrder::Turn RunQueue::turn_of(List::iterator run) {
  const EntityOrder::Turn turn = order_.turn_of(*run);
  if (turn != EntityOrder::Turn::unknown) return turn;
  // The runs after it are likely to be asked about next, as long as their groups are unknown too.
  std::set<std::string> groups;
  for (auto next = run; next != ready_.end() && groups.size() < groups_per_question; ++next) {
    if (order_.turn_of(*next) != EntityOrder::Turn::unknown) break;
    groups.insert(state::group_of(next->event));
  }
  order_.learn_first_waiting(groups, store_.first_waiting(groups));
  return order_.turn_of(*run);
}

void RunQueue::leave(const state::Run& run) {
  // A run may have got its $Related after it was counted.
  bytes_in_memory_ -= std::min(bytes_in_memory_, size_of(run));
  if (!run.saved) place().pass(run.position);
}

void RunQueue::finish(List& from, List::iterator run, bool skipped, Time time) {
  leave(*run);
  ++(skipped ? unsaved_.tally.skipped : unsaved_.tally.delivered);
  if (finished_.size() == 4 * state::finished_runs_kept) {
    finished_.erase(finished_.begin(), finished_.end() - state::finished_runs_kept);
  }
  finished_.push_back({run->event.id, skipped, run->tries, std::move(run->error), run->duration, time});
  if (run->saved) {
    unsaved_.removed.splice(unsaved_.removed.end(), from, run);
  } else {
    from.erase(run);
  }
}

void RunQueue::keep(List& from, List::iterator run) {
  leave(*run);
  unsaved_.tally.failed += run->failed ? 1 : 0;
  order_.note_kept(*run);
  first_kept_ = std::min(first_kept_.value_or(run->position), run->position);
  unsaved_.kept.splice(unsaved_.kept.end(), from, run);
}

void RunQueue::put_back(List& runs) {
  ready_.merge(runs, is_earlier);
}

void RunQueue::save(Time time, bool everything) {
  const bool with_runs = has_unsaved_runs();
  const bool with_finished =
      !finished_.empty() &&
      (everything || with_runs || std::chrono::abs(time - finished_saved_) > finished_list_delay);
  if (!with_runs && !with_finished && place() == saved_place_) return;
  unsaved_.time = time;
  store_.acknowledge(unsaved_, std::span(finished_).first(with_finished ? finished_.size() : 0));

  saved_place_ = place();
  unsaved_.tally = {};
  if (with_finished) {
    finished_.clear();
    finished_saved_ = time;
  }
  if (!with_runs) return;
  order_.note_saved(unsaved_);
  for (List* runs : {&unsaved_.kept, &unsaved_.removed}) {
    for (const state::Run& run : *runs) loaded_.erase(run.position);
    runs->clear();
  }
  next_due_ = Time();
}

}  // namespace rowcall
