#pragma once

#include <utility>

#include "agent/delivery/entity_order.hpp"

namespace rowcall {

// The runs of one job for one sink: those that are next, in memory, and what has to be saved about the rest.
// Every run that is not finished is in the store's log at or after the saved place, or is saved by itself. A
// run that is taken out stays so until it has been handed back and save() has succeeded. If the store throws,
// nothing here has changed.
class RunQueue {
 public:
  using List = std::list<state::Run>;

  // The sink's part in its job's `after`.
  struct Steps {
    bool follows = false;
    bool is_followed = false;
  };

  // What has to stay in order.
  enum class Ordered {
    entities,
    entities_and_rows,  // The job has an `entity`, whose value in a row may change.
    rows,               // Each row is an entity of its own here, whatever the job's `entity` is.
  };

  // The store outlives it.
  RunQueue(state::SinkStore& store, std::string sink, EntityOrder order, Steps steps,
           Ordered ordered = Ordered::entities);

  // By position. Runs are taken by splicing them out.
  List& ready() { return ready_; }
  // Loads a page more than is `needed` for the next tries. With `by_position`, none is loaded from behind a
  // run that is not due. Nothing may be unsaved.
  void load_due(Time time, std::size_t needed, bool by_position);
  // Adds the log's next events to the end of ready(). False if there are none, or ready() is full.
  // A sink that follows another gets only those that the first has come to.
  bool load_logged(Time time);
  // Loads until so many are ready. False if the log has too few.
  bool load_at_least(std::size_t count, Time time);
  bool is_full() const;
  // Looks beyond a full ready() for an event of another entity, and adds it. It has to be dropped again
  // before more is loaded, unless it has been taken out.
  bool scout();
  void drop_scouted();
  void forget_scouting() { scouting_ = {}; }
  // The run is one of ready(). Never gives `unknown`.
  EntityOrder::Turn turn_of(List::iterator run);
  EntityOrder& order() { return order_; }
  // Whether saved runs take so much that this one, which might become another, has to stay in the log.
  bool lacks_room_for(const state::Run& run, std::int64_t max_backlog) const;
  // Makes the next load_due() ask the store.
  void look_again() { next_due_ = Time(); }

  // These runs of one try are no longer in flight.
  void end_try(const List& runs);
  // Each takes the run out of its list, and leaves the store alone.
  void finish(List& from, List::iterator run, bool skipped, std::optional<std::string> answer, Time time);
  void keep(List& from, List::iterator run);  // It is waiting, retrying or failed.
  void put_back(List& runs);
  // The next save() makes them due. See WaitingTables.
  void wake_put_off_runs() { unsaved_.wakes_put_off_runs = true; }

  state::SinkPlace& place() { return unsaved_.place; }
  bool has_unsaved_runs() const {
    return removes_done_ || unsaved_.wakes_put_off_runs || !unsaved_.kept.empty() ||
           !unsaved_.removed.empty();
  }
  // Unless `everything` is set, finished saved runs are removed a page at a time.
  // True if other runs may have become due.
  bool save(Time time, bool everything);

  std::optional<Time> next_due(Time time) const;
  // Whether a save has passed or finished runs since the last call.
  bool take_progress() { return std::exchange(has_progressed_, false); }
  // The first run that is retrying, waiting or failed, and not in memory.
  std::optional<std::int64_t> first_kept() const { return first_kept_; }

 private:
  struct Scouting {
    std::int64_t position = 0;       // The log up to here has no other groups than those below.
    std::set<std::string> in_ready;  // These are or were there.
    std::set<std::string> found;
    std::unordered_map<std::size_t, std::int64_t> first_of_row;  // A position, by Run::row_hash.
    std::optional<std::int64_t> first_found;
  };

  void note_row(state::Run& run) const;
  bool is_first_of_row(const state::Run& run);
  List fetch(std::int64_t position);
  bool read_log(Time time, bool at_any_cost);
  List release(Time time, bool at_any_cost);
  void leave(const state::Run& run);
  void leave_slot(List& from, List::iterator run);
  void give_slots_back();
  void overtake_ready(const state::FinishedRun& delivered);

  state::SinkStore& store_;
  const std::string sink_;
  EntityOrder order_;
  const Steps steps_;
  const Ordered ordered_;
  state::SinkPlace saved_place_;
  state::Acknowledgement unsaved_;
  std::vector<state::FinishedRun> finished_;
  List spare_;  // The slots of those, until the next read or save.

  std::int64_t read_;  // The log has been loaded up to here.
  List ready_;
  List unreleased_;       // The log's next events, for which the first step is still to be asked about.
  std::int64_t fetched_;  // The log has been read up to here.
  std::optional<std::pair<std::int64_t, Time>> straggler_;  // A first step that straggles, and since when.
  Scouting scouting_;
  std::optional<std::int64_t> scouted_;  // The position of the event that scout() has added.
  bool has_progressed_ = true;
  std::size_t bytes_in_memory_ = 0;
  std::set<std::int64_t> loaded_;  // The saved runs that are in memory, finished or not.
  List done_;                      // Those that are finished, until they are removed.
  Time done_since_;
  bool has_due_ahead_ = false;
  bool removes_done_ = false;
  std::int64_t held_bytes_ = 0;
  std::optional<Time> next_due_ = Time();
  std::optional<std::int64_t> first_kept_;
};

}  // namespace rowcall
