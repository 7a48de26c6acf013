#pragma once

#include <unordered_map>
#include <unordered_set>

#include "agent/state/sink_store.hpp"

namespace rowcall {

// Keeps the runs of each entity in order for one sink. It is pure: the caller tells it what the store holds.
// A run has its turn only when every earlier run of its entity is finished, has failed for good, or is ahead
// of it in the same try. The caller asks about runs in the order of their positions.
// A row may move to another entity. Its run then waits for the row's earlier runs that are in memory; one
// that is saved is overtaken instead.
class EntityOrder {
 public:
  enum class Turn {
    now,
    after_try,         // Another run of its entity or row is in flight, or was passed over.
    behind_saved_run,  // It has to be saved too, and the store makes it due in its time.
    unknown,           // The store has to be asked about its group.
  };

  // A try that `fails_singly` might deliver an entity's second event after its first has failed.
  EntityOrder(std::size_t concurrency, bool fails_singly)
      : tracks_tries_(concurrency > 1 || fails_singly), fails_singly_(fails_singly) {}

  Turn turn_of(const state::Run& run) const;

  void join_try(const state::Run& run);
  // No more runs join this try.
  void close_try();
  // The run stays out of this try, and so must the later ones of its entity and its row.
  void pass_over(const state::Run& run);
  void leave_try(const state::Run& run);

  // The run is about to be saved as retrying, waiting or failed.
  void note_kept(const state::Run& run);
  // The saved run is in memory now, where its position keeps it ahead of later ones.
  void note_loaded(const state::Run& run);
  void note_saved(const state::Acknowledgement& saved);
  // These two take the store's answers.
  void learn_whether_any_wait(bool any_waiting) { store_has_waiting_ = any_waiting; }
  void learn_first_waiting(const std::set<std::string>& groups,
                           const std::map<std::string, std::int64_t>& first);
  // Another sink may have made saved runs due.
  void forget_store() {
    store_has_waiting_ = true;
    first_saved_.clear();
  }
  bool any_waiting() const { return store_has_waiting_; }

 private:
  const bool tracks_tries_;
  const bool fails_singly_;
  // These hold hashes. Equal ones, also of two tables, only wait for each other a little.
  std::unordered_set<std::size_t> entities_in_flight_;
  std::unordered_set<std::size_t> entities_in_try_;
  std::unordered_set<std::size_t> passed_over_;                  // Entities and rows.
  std::unordered_map<std::size_t, std::size_t> rows_in_flight_;  // Each with its entity.

  bool store_has_waiting_ = true;
  // The position of a group's first waiting run: in the store as far as it was asked, and not yet saved.
  std::unordered_map<std::string, std::optional<std::int64_t>> first_saved_;
  std::unordered_map<std::string, std::int64_t> first_unsaved_;
};

}  // namespace rowcall
