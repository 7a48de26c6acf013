#pragma once

#include <optional>
#include <string>

#include "agent/delivery/rechecker.hpp"
#include "agent/delivery/rereader.hpp"
#include "agent/delivery/sharer_watch.hpp"

namespace rowcall {

// $Answer: the JSON that the text holds, or else the text without the line break at its end.
Json answer_value(std::string_view answer);

// For Scope::database(); empty if the sink has no use for it. Throws Error.
std::string database_name_for(const JobConfig& job, const SinkConfig& sink);

// All that comes between a run being due and its try: the deadline, the recheck, conditions and templates.
class MessageBuilder {
 public:
  MessageBuilder(RunningJob& job, const SinkConfig& sink, state::SinkStore& store, bool wants_answer)
      : job_(job), sink_(sink), wants_answer_(wants_answer), sharers_(*job.config, sink, store) {}

  // Fills in the message, or gives the outcome of a run that gets no try.
  std::optional<Outcome> build(state::Run& run, Time time, Message& message);
  bool asks_the_database() const { return rechecker_.asks_the_database(); }
  // The messages that are built from now on are for tries that start together.
  void begin_tries() {
    rechecker_.begin_tries();
    sharers_.begin_tries();
    plain_origin_.reset();
  }
  // Call this before build(), with the list that the runs come from.
  void look_ahead_in(std::list<state::Run>& ready) {
    rereader_.look_ahead_in(ready);
    rechecker_.look_ahead_in(ready);
    sharers_.look_ahead_in(ready);
  }

 private:
  void update_columns(state::Run& run, Message& message);
  std::optional<Outcome> check_conditions(Scope& scope, bool rechecked) const;

  RunningJob& job_;
  const SinkConfig& sink_;
  const bool wants_answer_;
  SharerWatch sharers_;
  std::shared_ptr<const Origin> plain_origin_;  // Its events need no update of their columns.
  RowFinder finder_{job_.database.get()};
  Rereader rereader_{job_, sink_, finder_};
  Rechecker rechecker_{job_, sink_, finder_};
};

}  // namespace rowcall
