#pragma once

#include "agent/state/ownership.hpp"

namespace rowcall::state {

class Store;

struct RunChoice {
  std::string job;
  std::optional<std::string> sink;
  std::optional<std::string> id;
};

// What the commands and the console do. It survives a power cut, and a running service acts on it within a
// moment.
class Commands {
 public:
  Commands(Store& store, Engine& state) : store_(store), state_(state) {}

  // The first two give the number of runs. With no id, `discard_runs` takes only failed ones. They and
  // `forget` go through many runs in steps, so as to need little room; one that is cut short can be repeated.
  // The later steps of a discarded run go with it.
  std::int64_t retry_runs(const RunChoice& choice);
  std::int64_t discard_runs(const RunChoice& choice);
  // False if the job was so already.
  bool set_paused(std::int64_t job, bool paused);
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
