#pragma once

#include <functional>
#include <span>

#include "agent/pipeline/decide.hpp"
#include "agent/state/store.hpp"

namespace rowcall {

// Gives $Related to the first of these events, which are about to enter the log, and says to how many. No
// earlier event may be left waiting in a timer that is due.
using AddRelated = std::function<std::size_t(std::span<Event* const> events)>;

// One commit of a job's arrivals. In a job whose events meet no timers, each is decided on as it is added, so
// a page of rows never exists as events.
class Intake {
 public:
  // `server_zone` is the database's, if the caller has just seen it. The store and the job outlive it.
  Intake(state::JobStore& store, const JobConfig& job, Time time, state::Append to_save,
         const std::string& server_zone);

  // The rest of the commit.
  state::Append& to_save() { return to_save_; }
  void add(Arrival&& arrival);

  // Reads the timers that the arrivals may meet, decides, and saves the result. It decides again if someone
  // has changed those timers meanwhile, or gives nothing if the commit releases timers, since those have to
  // be read again. In a job with `related`, the events that `add_related` does not get to wait in timers that
  // are due at once. `update_columns` is called for each stored event that the arrivals may meet.
  std::optional<state::Appended> commit(const AddRelated& add_related,
                                        const std::function<void(Event&)>& update_columns);

 private:
  std::optional<state::Appended> save(state::Append to_save, const AddRelated& add_related);

  state::JobStore& store_;
  const JobConfig& job_;
  const Time time_;
  std::string timezone_;
  state::Append to_save_;
  std::vector<state::Destination> kinds_ = timers_needed(job_);
  std::optional<Decision> at_once_;
  std::vector<Arrival> undecided_;
};

// An Intake of just these.
std::optional<state::Appended> take_in(state::JobStore& store, const JobConfig& job, Time time,
                                       std::vector<Arrival> arrivals, state::Append to_save = {},
                                       const std::string& server_zone = {},
                                       const AddRelated& add_related = {},
                                       const std::function<void(Event&)>& update_columns = {});

// An event that no poll has found.
struct Submission {
  // A manual one runs at once; the others pass the job's conditions and timers.
  EventSource source = EventSource::manual;
  Origin origin;
  std::string row;  // One line of JSON.
  std::optional<std::string> idempotency_key;
  std::string exact;  // As in Event.
};

// Gives the event's id once it is on disk; for a repeated key, that of the first event.
// A running service notices it within a moment.
EventId submit(state::JobStore& store, const JobConfig& job, const Submission& submission);

// This needs no database, which may be down, so a primary key is known only once the job has polled.
// The table may be null. A pattern stands for itself, with the key of one of its tables.
Origin last_seen_origin(state::JobStore& store, const state::SavedJob& job, const TableSpec* table);

}  // namespace rowcall
