#include "agent/pipeline/decide.hpp"

#include <algorithm>
#include <unordered_map>

#include "agent/loops/attribution.hpp"
#include "agent/pipeline/conditions.hpp"
#include "agent/state/codecs/event_codec.hpp"

namespace rowcall {

using state::Destination;

// Every timer that an arrival could meet is an entry, whether it was stored or is new.
class Decision::Rules {
 public:
  Rules(const JobConfig& job, Time time, std::string zone, state::Append& to_save)
      : job_(job),
        time_(time),
        zone_(std::move(zone)),
        page_(to_save.page),
        entries_(to_save.entries),
        filtered_(to_save.filtered) {}

  void take(Arrival&& arrival) {
    Event& event = arrival.event;
    switch (arrival.first_stage) {
      case Arrival::Stage::hold:
        return send(std::move(event), Destination::held);
      case Arrival::Stage::debounce:
        return debounce(std::move(event));
      case Arrival::Stage::conditions:
        return apply_conditions(std::move(event));
      case Arrival::Stage::log:
        if (ends_debounce(job_, arrival)) end_debounce(event);
        return send(std::move(event), Destination::log);
      case Arrival::Stage::own_delete:
        return cancel_for_deletion(event);
      case Arrival::Stage::chain_limit:
        if (judge(job_, event).kind != Judgement::Kind::fires) return;
        const std::string why = loops::why_chain_stops(event.chain);
        return send(std::move(event), Destination::skipped, why);
    }
  }

  void send(Event&& event, Destination destination, std::string reason = {}) {
    // $Related is added later, and may hold the event back.
    if (destination == Destination::log && entries_.empty() && event.only_sinks.empty() &&
        job_.related.empty())
      return page_.add(event);
    if (destination == Destination::debouncing ||
        (destination == Destination::planned && job_.replace_pending))
      timers_[state::group_of(event)].push_back(entries_.size());
    entries_.push_back({std::move(event), destination, std::move(reason)});
  }

 private:
  // The indexes of the entries that are such timers of this event's entity.
  std::vector<std::size_t> timers_of(const Event& event, Destination kind) {
    if (event.entity.empty()) return {};
    std::vector<std::size_t>& indexes = timers_[state::group_of(event)];
    std::erase_if(indexes, [&](auto index) { return entries_[index].destination > Destination::planned; });
    std::vector<std::size_t> of_kind = indexes;
    std::erase_if(of_kind, [&](auto index) { return entries_[index].destination != kind; });
    return of_kind;
  }

  void debounce(Event&& event) {
    if (!job_.debounce || event.source != EventSource::records || event.entity.empty() ||
        !event.fault.empty())
      return apply_conditions(std::move(event));
    std::optional<Event> merged = std::move(event);
    for (const std::size_t index : timers_of(*merged, Destination::debouncing)) {
      entries_[index].destination = Destination::nowhere;
      Event earlier = std::move(entries_[index].event);
      if (earlier.due <= time_) {
        // Its quiet time was over, and it was only waiting to be moved on.
        apply_conditions(std::move(earlier));
      } else if (merged = merge(job_, std::move(earlier), std::move(*merged)); !merged) {
        return;
      }
    }
    // A clock that was set back must not put off `debounce_max`.
    merged->time = std::min(merged->time, time_);
    merged->due = std::min(time_ + *job_.debounce, merged->time + job_.debounce_max);
    send(std::move(*merged), Destination::debouncing);
  }

  void end_debounce(const Event& event) {
    for (const std::size_t index : timers_of(event, Destination::debouncing)) {
      entries_[index].destination = Destination::nowhere;
      Event earlier = std::move(entries_[index].event);
      earlier.due = std::min(earlier.due, time_);
      apply_conditions(std::move(earlier));
    }
  }

  void apply_conditions(Event&& event) {
    if (event.kind != EventKind::update) event.old_row.clear();
    if (event.kind == EventKind::remove) cancel_for_deletion(event);
    const Judgement::Kind judged = judge(job_, event).kind;
    event.unjudged = judged == Judgement::Kind::when_failed;
    if (!event.unjudged && judged != Judgement::Kind::fires) ++filtered_;
    if (event.unjudged || (judged == Judgement::Kind::fires && !event.fault.empty())) {
      // Such a run fails at once, where it will be noticed.
      send(std::move(event), Destination::log);
    } else if (judged == Judgement::Kind::fires) {
      plan(std::move(event));
    } else if (judged == Judgement::Kind::no_watched_column_changed) {
      refill(std::move(event));
    } else if (event.source == EventSource::webhook) {
      // The sender of a webhook is given an id to ask about.
      send(std::move(event), Destination::skipped, "the job's `when` is false");
    }
  }

  // An update of the cursor alone fires nothing by default, but a sink with `latest` holds that column too.
  // It must not pass an earlier version in a timer, nor cancel one.
  void refill(Event&& event) {
    if (job_.ignore || !job_.changed.empty() || job_.delay || job_.due) return;
    for (const auto& sink : job_.sinks) {
      if (sink->takes_refills()) event.only_sinks.push_back(sink->name);
    }
    if (event.only_sinks.empty() || event.row == event.old_row) return;
    event.source = EventSource::refill;
    if (judge(job_, event).kind == Judgement::Kind::fires) send(std::move(event), Destination::log);
  }

  void plan(Event&& event) {
    cancel_planned(event, {}, entries_.size());
    Plan plan;
    try {
      plan = planned_time(job_, event, zone_);
    } catch (const Error& error) {
      event.fault = error.reason();
    }
    switch (plan.kind) {
      case Plan::Kind::at_once:
        return send(std::move(event), Destination::log);
      case Plan::Kind::later:
        event.due = plan.time;
        return send(std::move(event), Destination::planned);
      case Plan::Kind::past:
        return send(std::move(event), Destination::skipped,
                    "it was due at " + format_time(plan.time) + ", and if_past is \"skip\"");
      case Plan::Kind::no_date:
        return send(std::move(event), Destination::nowhere);
    }
  }

  void cancel_for_deletion(const Event& event) {
    cancel_planned(event,
                   event.by_filter ? "cancelled: the row left `where`" : "cancelled: the row was deleted",
                   std::nullopt);
  }

  void cancel_planned(const Event& event, std::string_view why, std::optional<std::size_t> replacement) {
    if (!job_.replace_pending) return;
    for (const std::size_t index : timers_of(event, Destination::planned)) {
      state::Append::Entry& entry = entries_[index];
      // A timer that was due from the start waits only for $Related, and may be newer than this commit.
      if (entry.event.due > time_ && entry.event.due > entry.event.time)
        entry = {std::move(entry.event), Destination::skipped, std::string(why), replacement};
    }
  }

  const JobConfig& job_;
  const Time time_;
  const std::string zone_;
  state::Append::Page& page_;
  std::vector<state::Append::Entry>& entries_;
  std::int64_t& filtered_;
  std::unordered_map<std::string, std::vector<std::size_t>> timers_;  // Indexes among the entries, by group.
};

bool ends_debounce(const JobConfig& job, const Arrival& arrival) {
  return job.debounce && arrival.first_stage == Arrival::Stage::log &&
         arrival.event.source != EventSource::manual;
}

std::vector<Destination> timers_needed(const JobConfig& job) {
  std::vector<Destination> kinds;
  if (job.debounce) kinds.push_back(Destination::debouncing);
  if (job.replace_pending) kinds.push_back(Destination::planned);
  return kinds;
}

Decision::Decision(const JobConfig& job, Time time, const std::string& zone, state::Append& to_save)
    : to_save_(to_save), rules_(std::make_unique<Rules>(job, time, zone, to_save)) {
  stored_ = std::move(to_save.based_on.timers);
  if (stored_.empty()) return;
  const std::set<std::int64_t> released(to_save.removed_timers.begin(), to_save.removed_timers.end());
  std::erase_if(stored_, [&](const state::Timer& timer) { return released.contains(timer.id); });
  for (state::Timer& timer : stored_) rules_->send(std::move(timer.event), timer.kind);
}

Decision::~Decision() = default;

void Decision::take(Arrival&& arrival) {
  rules_->take(std::move(arrival));
}

void Decision::finish() {
  for (std::size_t index = 0; index < stored_.size(); ++index) {
    Destination& destination = to_save_.entries[index].destination;
    if (destination != stored_[index].kind) {
      to_save_.removed_timers.push_back(stored_[index].id);
    } else {
      destination = Destination::nowhere;
    }
  }
}

}  // namespace rowcall
