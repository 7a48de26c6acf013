#pragma once

#include "agent/pipeline/chosen_rows.hpp"
#include "agent/pipeline/running_job.hpp"
#include "core/adaptive_size.hpp"

namespace rowcall {

// What a sink that holds this of a row has to get, given the row as it is now. There is none if it is gone.
std::optional<Change> change_to_refill(state::RefillRow held, std::optional<Change> current,
                                       const JobConfig& job);

// Turns one sink's refills and replays into events of the job's log, which other sinks do not see. Its worker
// asks for a page only when it has nothing else to deliver, and a page is what the sink takes in a moment. So
// a change waits for one page at most, and since both are in one log, each row's versions stay in order.
class Refiller {
 public:
  // All outlive it.
  Refiller(const Work& worker, const RunningJob& job, const SinkConfig& sink, state::SinkStore& store);

  // False if there is nothing to do for now. A failure of the database is logged, and tried again later.
  bool add_page();
  // When to ask again. There is no need to unless the worker is woken.
  Wake wake() const { return wake_; }
  bool went_well() const { return failures_ == 0; }

 private:
  struct PageTimes {
    Stopwatch::time_point logged;
    Stopwatch::duration time_to_read;
  };

  struct Page {
    ChosenRows chosen;
    std::vector<Change> changes;  // What the sink is to get.
    bool is_full = false;
    std::vector<Change> former_deletes;  // Of rows that have only this key.
    std::vector<std::string> former_key;
  };

  bool awaits_later_steps();
  bool take_page(std::vector<state::Refill> refills);
  Page read_whole_table(state::Refill refill, std::size_t most, state::RefillEdit& edit);
  Page read_rows(std::vector<state::Refill> refills, std::size_t most, state::RefillEdit& edit);
  ChosenRowsReader* reader_for(const std::string& table);
  RowChoice choose_whole_table(const state::Refill& refill, const TableShape& shape) const;
  void compare_again_after_debounce(std::vector<state::RefillRow> rows, const Origin& origin,
                                    const Batch& found, state::RefillEdit& edit) const;
  void put_off_behind_timers(std::vector<Event>& events, state::RefillEdit& edit) const;

  const Work& worker_;
  const RunningJob& job_;
  const SinkConfig& sink_;
  state::SinkStore& store_;
  const std::int64_t sink_id_;
  AdaptiveSize batches_per_page_;
  std::optional<PageTimes> last_page_;  // Only a full one tells the sink's pace.
  std::unique_ptr<ChosenRowsReader> reader_;
  Wake wake_;
  int failures_ = 0;
  int waits_for_poll_ = 0;
  int waits_for_steps_ = 0;  // It is 0 once they are past the last page of a replay.
  std::optional<std::int64_t> steps_must_reach_;
  std::optional<int> news_when_empty_;  // The job's `refill_news` when the store last had nothing.
  log::LastingError error_;
};

}  // namespace rowcall
