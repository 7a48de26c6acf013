#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "agent/state/codecs/attempt.hpp"
#include "agent/state/codecs/run_view.hpp"
#include "agent/state/log_positions.hpp"
#include "agent/state/pace.hpp"
#include "agent/state/refill.hpp"
#include "core/event/event.hpp"

namespace rowcall::state {

// What has become of an event at the sink that another one's `after` names.
struct FirstStep {
  enum class State : std::uint8_t {
    delivered,  // Also if there is no such sink.
    skipped,
    discarded,  // And the later step's run with it.
    missed,     // That sink was added after the event.
    // The rest are pending.
    saved,       // It is retrying, waiting or failed.
    straggling,  // It is still in the log, though later events are through.
    not_reached,
  };

  State state = State::delivered;
  std::optional<std::string> answer;

  bool is_pending() const { return state >= State::saved; }
};

// What a sink's receiver is taken to hold. The values are saved.
enum class SinkHolds : std::uint8_t {
  events,   // Its job watches only inserts, so none undoes another.
  changes,  // A later event of a row overtakes a failed one.
  latest,
};

// A run's row as it was read again for a try.
struct Reread {
  std::optional<Event> event;  // It takes the place of the run's own. There is none if the run is skipped.
  // No poll may ever see that version, so the row is compared with the job's copy once the run is finished.
  std::optional<RefillRow> to_compare;
};

// One event for one sink.
struct Run {
  // Whether it gives way to a later event of its row. A saved one does, unless `retry --overtaken` has queued
  // it.
  enum class Yields : std::uint8_t { never, if_overtaken, now };

  std::int64_t position = 0;
  Event event;
  Time since;  // From when it counts as overdue.
  int tries = 0;
  bool saved = false;  // It is stored by itself, since it waits or has failed while later runs go on.
  bool failed = false;
  std::optional<Time> due;  // Nothing once it has failed, and while it waits behind another.
  Reason error;
  Duration duration{0};
  bool is_blamed = false;  // It has drawn an outage's answer while other events got through.
  // If it is kept while this is pending, it holds up no other run, and becomes due when that step ends.
  FirstStep first_step;
  bool event_has_changed = false;  // It differs from the saved one, as by its $Related.
  Attempts attempts;
  Yields yields = Yields::never;
  std::shared_ptr<const Reread> reread;  // It is never saved.
  std::size_t row_hash = 0;  // Nor is this. It is 0 unless the row's events may differ in their entity.
};

// See finished_run() in history_codec.hpp.
struct FinishedRun {
  EventId id;
  bool skipped = false;
  int tries = 0;
  Reason reason;
  Duration duration{0};
  Time time;
  Time found;
  std::shared_ptr<const Origin> origin;  // Null if it is not known.
  std::string key;                       // As JSON; empty if it has none.
  Attempts attempts;                     // Without the one that delivered it.
  std::int64_t position = 0;             // The history does not keep this.
  std::optional<RunCause> cause;
};

// How far a sink is in finding out whether an outage is one event's doing. See agent/delivery/prober.hpp.
struct Probing {
  // The values are saved.
  enum class Try : std::uint8_t { in_order, repeat, near_probe, far_probe };

  Try next = Try::in_order;
  std::int64_t refusals = 0;
  std::int64_t last_near_probe = 0;  // Its position.
  std::int64_t last_suspect = 0;     // The same.
  std::int64_t blames_left = 0;
  std::int64_t pauses = 0;      // The outage has had this many.
  std::int64_t turns_left = 0;  // The suspect goes first after this many more, before it is blamed.

  bool operator==(const Probing&) const = default;
};

// How far a sink has come in its job's log. An event is passed once its run is finished or saved.
struct SinkPlace {
  std::int64_t position = 0;  // Every event before this is passed.
  LogPositions passed;        // So are these later ones.
  LogPositions running;
  Reason outage;                   // Why the sink is unreachable.
  std::optional<Time> not_before;  // As the receiver has asked.
  // These saved runs are finished, and no longer count. Noting that is much cheaper than removing each. They
  // are removed by the first acknowledgement that has none here.
  LogPositions done;
  Probing probing;
  std::optional<Time> last_sent;  // Only with a `rate`.
  Pace pace;
  bool paused = false;  // Only a command changes this.

  // The position after the last that is passed.
  std::int64_t end() const { return passed.empty() ? position : passed.ranges().rbegin()->second; }

  bool has_passed(std::int64_t event) const { return event < position || passed.contains(event); }
  void pass(std::int64_t event) {
    if (event == position) position = passed.skip_from(event + 1);
    if (event > position) passed.add(event);
  }
  void pass_range(std::int64_t first, std::int64_t end) {
    passed.add_range(std::max(first, position), end);
    position = passed.skip_from(position);
  }
  bool operator==(const SinkPlace&) const = default;
};

struct Tally {
  std::int64_t delivered = 0;
  std::int64_t failed = 0;
  std::int64_t skipped = 0;
};

// A finished run, for the sinks whose `after` names its own.
struct FinishedStep {
  std::int64_t position = 0;
  bool skipped = false;
  std::optional<std::string> answer;
};

// What has become of a sink's runs since the last acknowledgement.
struct Acknowledgement {
  SinkPlace place;
  Tally tally;
  std::list<Run> kept;     // These are retrying, waiting behind another, or failed.
  std::list<Run> removed;  // These were saved, and are finished.
  Time time;
  std::vector<FinishedStep> steps;
  std::vector<Refill> refills;      // These are added.
  bool wakes_put_off_runs = false;  // Those that are due later, though they have had no try.
};

struct DueQuery {
  Time time;
  std::size_t most = 0;
  bool by_position = false;  // Stop at the first saved run that has failed or is due later.
  const std::set<std::int64_t>& except;
  // Until this many runs are given, an untried one brings along those that wait behind it.
  std::size_t most_with_followers = 0;
};

struct DueRuns {
  std::list<Run> runs;  // The earliest, up to a bounded size.
  std::optional<Time> next_due;
  std::optional<std::int64_t> first_other;  // The first saved run that is neither excepted nor given here.
  bool any_waiting = false;                 // Some saved run has not failed.
  // What the saved runs of the whole job take, or 0 if none is this sink's. If they are more, the bytes of
  // this sink's answers that later steps have yet to use.
  std::int64_t held_bytes = 0;
};

struct DueRefills {
  std::vector<Refill> refills;   // Of one table. One of a whole table comes alone.
  std::optional<Time> next_due;  // Only for when there are none.
  bool has_any = false;          // Due or not, also of a table that no poll has listed.
};

// The state of one sink of one job. See store.hpp for what holds for every operation.
class SinkStore {
 public:
  virtual ~SinkStore() = default;

  virtual SinkPlace place() = 0;
  // The log's next events from this position, without gaps; none at its end. They begin later if the sink has
  // been moved past some that are gone. They would survive a power cut, so a receiver never sees an event
  // that could come again under another id.
  virtual std::list<Run> read_log(std::int64_t position) = 0;
  // For events of the log, one result each. It stops early at a bounded size.
  virtual std::vector<FirstStep> first_steps(const std::vector<std::int64_t>& positions) = 0;
  // Each comes with its first step.
  virtual DueRuns due_runs(const DueQuery& query) = 0;
  // The position of the first saved run that has not failed, for those of these groups that have one.
  virtual std::map<std::string, std::int64_t> first_waiting(const std::set<std::string>& groups,
                                                            const std::set<std::int64_t>& except) = 0;

  // In each group that this touches, the first waiting run becomes due if it was behind another. What has
  // been passed or discarded stays so, which makes it safe to repeat an acknowledgement. One that needs
  // more room than there is throws Failure. The finished runs join the history, which drops its oldest to
  // stay within the `history` that `take_jobs` was last given.
  virtual void acknowledge(const Acknowledgement& progress, std::span<const FinishedRun> finished) = 0;

  // Those of the runs for whose row one of these jobs has delivered, to its sink of this name, an event that
  // was found later. With no runs it is about those of the last call, and reads only what is new since.
  virtual LogPositions overtaken_by(const std::vector<std::string>& jobs, const std::list<Run>& runs) = 0;

  // The earliest, with at least this many rows if there are so many. An Append removes them. Those of replays
  // come when no other is due.
  virtual DueRefills due_refills(Time time, std::size_t rows) = 0;

  // The values that the sink itself keeps, as SinkHost describes them.
  virtual std::vector<std::optional<std::string>> recall(const std::vector<std::string>& keys) = 0;
  virtual void remember(const std::vector<std::pair<std::string, std::optional<std::string>>>& values) = 0;
};

}  // namespace rowcall::state
