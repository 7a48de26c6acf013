#pragma once

#include "agent/state/log_positions.hpp"
#include "agent/state/ownership.hpp"

namespace rowcall::state {

class Store;

// Some of a job's saved runs, by the name of their sink.
using RunSet = std::map<std::string, LogPositions>;

enum class Discardable { failed, overtaken, retrying };

struct RunChoice {
  std::string job;
  std::optional<std::string> sink;
  std::optional<std::string> id;
  bool overtaken = false;  // A retry takes overtaken runs too, and a discard takes only those.
  std::optional<RunSet>
      only;  // A discard takes those of these that are failed or between tries, and no others.
};

struct Retried {
  std::int64_t runs = 0;
  std::int64_t overtaken = 0;  // These are left as they are.

  std::string why_left() const;
};

// What the commands and the console do. It survives a power cut, and a running service acts on it within a
// moment.
class Commands {
 public:
  Commands(Store& store, Engine& state) : store_(store), state_(state) {}

  // With no id, `discard_runs` takes only failed runs. It gives their number. The first two and
  // `forget` go through many runs in steps, so as to need little room; one that is cut short can be repeated.
  // The later steps of a discarded run go with it.
  // With a configuration, what other jobs have delivered to the same sink may overtake a run too.
  Retried retry_runs(const RunChoice& choice, const Config* config = nullptr);
  std::int64_t discard_runs(const RunChoice& choice);
  // The runs that are so at this moment, for RunChoice::only. If they are very scattered, it is the first
  // ones.
  RunSet discardable_runs(const std::string& job, Discardable kind);
  // Puts a random value under this key of a sink's memory, if the state knows the sink.
  void renew_memory(const std::string& job, const std::string& sink, const std::string& key);
  // Drops the rows that replays have queued, and their runs that are neither in flight nor failed. It gives
  // their number. A run whose first step is delivered goes on.
  std::int64_t cancel_replays(const RunChoice& choice);
  // Has a sink with `latest` get these rows of a table as they are then, or their deletes. Each key is a JSON
  // object, and the table's name its text(). Throws Error if the state does not know the sink.
  void refill(const std::string& job, const std::string& sink, const std::string& table,
              const std::vector<std::string>& keys);
  // The same for a running agent's own use. It restarts no job, so the sink may take a minute to begin, and
  // it gives false in place of that Error.
  bool refill_later(const std::string& job, const std::string& sink, const std::string& table,
                    const std::vector<std::string>& keys);

  // Each gives false if it was so already.
  bool set_paused(std::int64_t job, bool paused);
  bool set_sink_paused(std::int64_t job, std::int64_t sink, bool paused);
  // These two surround the moving of a cursor. With `new_ids`, rows that are read again are new events.
  SavedJob begin_reset(const JobConfig& job, bool new_ids);
  void end_reset(std::int64_t job);
  // Replaces the job that has this name. False, with nothing changed, if that one has had events.
  bool rename_job(std::int64_t job, const std::string& name);
  void forget(std::int64_t job, std::optional<std::int64_t> only_sink);
  // Lets a new job have a name that one of those two has taken away. False if it is no such name.
  bool free_name(const std::string& name);

 private:
  Store& store_;
  Engine& state_;
};

}  // namespace rowcall::state
