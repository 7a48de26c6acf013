#pragma once

#include "cursor/capture/captured_table.hpp"
#include "cursor/capture/polled_changes.hpp"
#include "cursor/capture_source.hpp"
#include "cursor/capture_state.hpp"

namespace rowcall {

// Takes a running job from polling to its trigger's log, or back, so that no change falls between the two.
class CaptureSwitch {
 public:
  // All outlive it.
  CaptureSwitch(const TableSpec& spec, const PollingParts& polling, CaptureState& state,
                capture::CapturedTable& table)
      : spec_(spec), polling_(polling), state_(state), table_(table) {}

  // Makes the job's last polls. Once they have come to their end, it sets the look from which the log is
  // read.
  Generator<Batch> end_polling(pg::Connection& connection, PollRequest request,
                               std::optional<capture::Look>& from);
  // Leaves out what those polls have fired, of the first window's changes.
  void drop_polled(std::vector<Change>& logged) { polled_.drop_from(logged); }
  void end_first_window() { polled_ = capture::PolledChanges(); }

  // Gives the transactions whose changes a log that is read from now on may lack.
  Uncommitted uncommitted(pg::Connection& connection) const;
  // What those have written fires. Without them, the job starts as any other does.
  Generator<Batch> start_polling(pg::Connection& connection, PollRequest request,
                                 std::optional<Uncommitted> writers);

  // There is one from the first batch of either until forget_poller(), or the end of the last polls.
  const Source* poller() const { return poller_.get(); }
  void forget_poller() { poller_.reset(); }

 private:
  Generator<Batch> poll_table(pg::Connection& connection, PollRequest request);

  const TableSpec& spec_;
  const PollingParts& polling_;
  CaptureState& state_;
  capture::CapturedTable& table_;
  std::unique_ptr<Source> poller_;
  std::optional<capture::Look> before_last_poll_;
  capture::PolledChanges polled_;
};

}  // namespace rowcall
