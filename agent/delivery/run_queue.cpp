#include "agent/delivery/run_queue.hpp"

#include <algorithm>
#include <utility>

#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/codecs/history_codec.hpp"
#include "core/spare_pages.hpp"

namespace rowcall {
namespace {

constexpr std::size_t most_ready = 2000;
constexpr std::size_t most_bytes_in_memory = std::size_t{8} << 20;
constexpr std::size_t groups_per_question = 200;
constexpr std::size_t saved_runs_per_page = 128;
// The runs that wait behind a finished one, and are not in memory, become due only when it is removed.
constexpr Duration removal_delay{2000};
// Tries end out of order all the time, and waiting a little for one is cheaper than saving its next step.
constexpr Duration straggler_patience{1000};
constexpr int pages_per_scouting = 200;

std::size_t size_of(const state::Run& run) {
  return run.event.row.size() + run.event.old_row.size() + run.event.related.size() + run.event.exact.size() +
         (run.first_step.answer ? run.first_step.answer->size() : 0);
}

bool is_earlier(const state::Run& left, const state::Run& right) {
  return left.position < right.position;
}

}  // namespace

RunQueue::RunQueue(state::SinkStore& store, std::string sink, EntityOrder order, Steps steps, Ordered ordered)
    : store_(store),
      sink_(std::move(sink)),
      order_(std::move(order)),
      steps_(steps),
      ordered_(ordered),
      saved_place_(store.place()),
      unsaved_{saved_place_},
      read_(saved_place_.position),
      fetched_(read_) {
  place().running = {};
  removes_done_ = !std::exchange(place().done, {}).empty();
}

void RunQueue::load_due(Time time, std::size_t needed, bool by_position) {
  if (!next_due_ || *next_due_ > time) return;
  const std::size_t page = bytes_in_memory_ < most_bytes_in_memory ? saved_runs_per_page : 0;
  const auto up_to = [&](std::size_t most) { return most - std::min(most, loaded_.size() - done_.size()); };
  // The runs in memory may be the ones that wait for this one.
  const bool is_awaited = by_position && first_kept_ && !loaded_.empty() && *first_kept_ < *loaded_.rbegin();
  // Followers leave a page free for the runs of other entities.
  state::DueRuns due = store_.due_runs(
      {time, is_awaited ? needed : up_to(needed + 2 * page), by_position, loaded_, up_to(needed + page)});
  due.runs.sort(is_earlier);
  // An earlier event may have no saved run, and must not be overtaken.
  while (!due.runs.empty() && read_ < due.runs.back().position && !is_full() && read_log(time, true)) {
  }
  // A probe from far ahead stays in the store until the log has been read that far.
  while (is_full() && !due.runs.empty() && read_ < due.runs.back().position) {
    due.first_other = std::min(due.first_other.value_or(INT64_MAX), due.runs.back().position);
    due.runs.pop_back();
    has_due_ahead_ = true;
  }
  for (state::Run& run : due.runs) {
    note_row(run);
    loaded_.insert(run.position);
    order_.note_loaded(run);
    bytes_in_memory_ += size_of(run);
  }
  ready_.merge(due.runs, is_earlier);
  // More may be due already; saving what becomes of those in memory will look again.
  next_due_ = due.next_due;
  first_kept_ = due.first_other;
  held_bytes_ = due.held_bytes;
  order_.learn_whether_any_wait(due.any_waiting);
}

bool RunQueue::load_logged(Time time) {
  return !is_full() && read_log(time, false);
}

bool RunQueue::load_at_least(std::size_t count, Time time) {
  while (ready_.size() < count && bytes_in_memory_ < most_bytes_in_memory) {
    if (!read_log(time, false)) return false;
  }
  return true;
}

bool RunQueue::is_full() const {
  return ready_.size() >= most_ready || bytes_in_memory_ >= most_bytes_in_memory;
}

void RunQueue::note_row(state::Run& run) const {
  if (ordered_ == Ordered::entities_and_rows && !run.event.entity.empty() && !run.event.origin->key.empty())
    run.row_hash = std::hash<std::string>()(run.event.origin->table + state::key_of(run.event));
}

// Among those that scouting has come across.
bool RunQueue::is_first_of_row(const state::Run& run) {
  return run.row_hash == 0 ||
         scouting_.first_of_row.try_emplace(run.row_hash, run.position).first->second == run.position;
}

RunQueue::List RunQueue::fetch(std::int64_t position) {
  give_slots_back();
  List runs = store_.read_log(position);
  if (!runs.empty()) place().pass_range(position, runs.front().position);
  for (state::Run& run : runs) {
    Event& event = run.event;
    if (event.is_hidden_from(sink_)) place().pass(run.position);
    note_row(run);
    if (ordered_ == Ordered::rows && !event.entity.empty() && !event.origin->key.empty())
      event.entity = entity_of(Json::parse(event.row), event.origin->key);
  }
  return runs;
}

bool RunQueue::read_log(Time time, bool at_any_cost) {
  if (unreleased_.empty()) {
    unreleased_ = fetch(std::max(fetched_, place().position));
    if (unreleased_.empty()) return false;
    fetched_ = unreleased_.back().position + 1;
    unreleased_.remove_if(
        [&](const state::Run& run) { return place().has_passed(run.position) || run.position == scouted_; });
  }
  const std::size_t unreleased = unreleased_.size();
  List runs = steps_.follows ? release(time, at_any_cost) : std::exchange(unreleased_, {});
  if (std::exchange(has_due_ahead_, false)) look_again();
  read_ = unreleased_.empty() ? fetched_ : unreleased_.front().position;
  for (const state::Run& run : runs) bytes_in_memory_ += size_of(run);
  ready_.splice(ready_.end(), runs);
  return unreleased_.empty() || unreleased_.size() < unreleased;
}

// Takes the events from the front of `unreleased_` that have no reason to wait there.
RunQueue::List RunQueue::release(Time time, bool at_any_cost) {
  using enum state::FirstStep::State;
  std::vector<std::int64_t> positions;
  for (const state::Run& run : unreleased_) positions.push_back(run.position);
  std::vector<state::FirstStep> steps = store_.first_steps(positions);
  const auto straggler = std::exchange(straggler_, std::nullopt);
  List runs;
  for (state::FirstStep& step : steps) {
    const std::int64_t position = unreleased_.front().position;
    if (step.state == not_reached && !at_any_cost) break;
    if (step.state == straggling && !at_any_cost) {
      const Time since = straggler && straggler->first == position ? straggler->second : time;
      if (std::chrono::abs(time - since) < straggler_patience) {
        straggler_ = {position, since};
        break;
      }
    }
    if (step.state == discarded) {
      place().pass(position);
      unreleased_.pop_front();
      continue;
    }
    unreleased_.front().first_step = std::move(step);
    runs.splice(runs.end(), unreleased_, unreleased_.begin());
  }
  if (runs.empty()) return runs;
  // The first sink may have ended the wait of earlier runs of these entities.
  order_.forget_store();
  look_again();
  return runs;
}

bool RunQueue::scout() {
  if (steps_.follows || !is_full()) return false;
  for (const state::Run& run : ready_) {
    scouting_.in_ready.insert(state::group_of(run.event));
    is_first_of_row(run);
  }
  for (int pages = 0; pages < pages_per_scouting; ++pages) {
    List runs = fetch(std::max({scouting_.position, read_, place().position}));
    if (runs.empty()) {
      // Those that were found get another turn, since they may have met a real outage.
      scouting_.position = std::exchange(scouting_.first_found, std::nullopt).value_or(scouting_.position);
      scouting_.found.clear();
      return false;
    }
    for (auto run = runs.begin(); run != runs.end(); ++run) {
      scouting_.position = run->position + 1;
      const std::string group = state::group_of(run->event);
      if (place().has_passed(run->position)) continue;
      const bool is_first =
          group.empty() || (!scouting_.in_ready.contains(group) && scouting_.found.insert(group).second);
      if (!is_first_of_row(*run) || !is_first) continue;
      scouted_ = run->position;
      if (!scouting_.first_found) scouting_.first_found = scouted_;
      bytes_in_memory_ += size_of(*run);
      ready_.splice(ready_.end(), runs, run);
      return true;
    }
  }
  return false;
}

void RunQueue::drop_scouted() {
  if (!scouted_ || place().running.contains(*scouted_)) return;
  const std::int64_t position = *std::exchange(scouted_, std::nullopt);
  if (position < read_ || ready_.empty() || ready_.back().position != position || ready_.back().saved) return;
  if (place().probing.last_near_probe != position) {
    // It has not been tried, so it is to be found again.
    scouting_.position = position;
    scouting_.found.erase(state::group_of(ready_.back().event));
  }
  bytes_in_memory_ -= size_of(ready_.back());
  ready_.pop_back();
}

std::optional<Time> RunQueue::next_due(Time time) const {
  if (!straggler_ || straggler_->second + straggler_patience <= time) return next_due_;
  return std::min(next_due_.value_or(Time::max()), straggler_->second + straggler_patience);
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
  order_.learn_first_waiting(groups, store_.first_waiting(groups, loaded_));
  return order_.turn_of(*run);
}

bool RunQueue::lacks_room_for(const state::Run& run, std::int64_t max_backlog) const {
  // Saved runs must go on, since that makes room, and so must those that they might have to wait for, here
  // or in a later step.
  const bool is_awaited = (!loaded_.empty() && run.position <= *loaded_.rbegin()) ||
                          (steps_.is_followed && run.position < unsaved_.place.end());
  return held_bytes_ >= max_backlog && !is_awaited;
}

void RunQueue::end_try(const List& runs) {
  for (auto run = runs.begin(); run != runs.end();) {
    const std::int64_t first = run->position;
    std::int64_t end = first;
    for (; run != runs.end() && run->position == end; ++run, ++end) order_.leave_try(*run);
    place().running.remove_range(first, end);
  }
}

void RunQueue::leave(const state::Run& run) {
  // A run may have got its $Related after it was counted.
  bytes_in_memory_ -= std::min(bytes_in_memory_, size_of(run));
  if (!run.saved) place().pass(run.position);
}

// The store marks the saved runs, but some may have been loaded while this one was in flight.
void RunQueue::overtake_ready(const state::FinishedRun& delivered) {
  const std::int64_t end = loaded_.empty() ? 0 : std::min(delivered.position, *loaded_.rbegin() + 1);
  for (auto run = ready_.begin(); run != ready_.end() && run->position < end; ++run) {
    if (run->yields == state::Run::Yields::if_overtaken &&
        run->event.origin->table == delivered.origin->table && state::key_of(run->event) == delivered.key)
      run->yields = state::Run::Yields::now;
  }
}

void RunQueue::finish(List& from, List::iterator run, bool skipped, std::optional<std::string> answer,
                      Time time) {
  leave(*run);
  if (steps_.is_followed) unsaved_.steps.push_back({run->position, skipped, std::move(answer)});
  ++(skipped ? unsaved_.tally.skipped : unsaved_.tally.delivered);
  state::FinishedRun& finished =
      finished_.emplace_back(state::finished_run(run->event, std::move(run->attempts), time));
  finished.position = run->position;
  finished.skipped = skipped;
  finished.tries = run->tries;
  finished.reason = std::move(run->error);
  finished.duration = run->duration;
  if (!skipped) overtake_ready(finished);
  if (!skipped) place().pace.note_delivery(finished.found, time);
  if (run->reread && run->reread->to_compare) {
    std::vector<state::Refill>& refills = unsaved_.refills;
    if (refills.empty() || refills.back().table != finished.origin->table)
      refills.push_back({finished.origin->table});
    refills.back().rows.push_back(*run->reread->to_compare);
  }
  if (!run->saved) return leave_slot(from, run);
  if (done_.empty()) done_since_ = time;
  place().done.add(run->position);
  done_.push_back({run->position, {.origin = run->event.origin, .entity = std::move(run->event.entity)}});
  from.erase(run);
  removes_done_ |= done_.size() >= saved_runs_per_page || done_.size() == loaded_.size();
}

// What only some runs have may be large, and so those leave none.
void RunQueue::leave_slot(List& from, List::iterator run) {
  Event& event = run->event;
  if (run->reread || run->first_step.answer || !event.related.empty() || !event.exact.empty()) {
    from.erase(run);
    return;
  }
  for (std::string* text : {&event.entity, &event.row, &event.old_row}) trim_spare(*text);
  spare_.splice(spare_.end(), from, run);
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

void RunQueue::give_slots_back() {
  SparePages<List>::give(std::exchange(spare_, {}));
}

bool RunQueue::save(Time time, bool everything) {
  give_slots_back();
  const bool with_runs =
      has_unsaved_runs() ||
      (!done_.empty() && (everything || std::chrono::abs(time - done_since_) > removal_delay));
  if (with_runs) {
    unsaved_.removed.splice(unsaved_.removed.end(), done_);
    place().done = {};
  }
  if (!with_runs && finished_.empty() && place() == saved_place_) return false;
  unsaved_.time = time;
  store_.acknowledge(unsaved_, finished_);

  has_progressed_ |= with_runs || !unsaved_.steps.empty() || place().position != saved_place_.position;
  // Answers count toward what is held.
  if (!unsaved_.steps.empty()) look_again();
  unsaved_.steps.clear();
  unsaved_.refills.clear();
  saved_place_ = place();
  unsaved_.tally = {};
  finished_.clear();
  if (!with_runs) return false;
  removes_done_ = unsaved_.wakes_put_off_runs = false;
  order_.note_saved(unsaved_);
  for (List* runs : {&unsaved_.kept, &unsaved_.removed}) {
    for (const state::Run& run : *runs) loaded_.erase(run.position);
    runs->clear();
  }
  look_again();
  return true;
}

}  // namespace rowcall
