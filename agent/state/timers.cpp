#include "agent/state/timers.hpp"

#include <limits>

#include "agent/state/event_codec.hpp"

namespace rowcall::state {
namespace {

std::int64_t number_of(TimerKind kind) {
  return static_cast<std::int64_t>(kind);
}

std::vector<Timer> read_timers(Sqlite::Query&& rows, std::size_t most_bytes) {
  std::vector<Timer> timers;
  for (std::size_t bytes = 0; bytes < most_bytes && rows.next(); bytes += rows.view(1).size()) {
    timers.push_back({rows.integer(0), EventReader(rows.view(1)).next()});
  }
  return timers;
}

}  // namespace

void Timers::add(TimerKind kind, const Event& event) {
  const std::string group = kind == TimerKind::held ? std::string() : group_of(event);
  state_.execute("INSERT INTO timers VALUES (NULL, ?, ?, nullif(?, x''), ?, ?)", job_, number_of(kind),
                 Blob{group}, event.due, Blob{encode(event)});
}

void Timers::remove(std::int64_t id) {
  state_.execute("DELETE FROM timers WHERE id = ?", id);
}

void Timers::remove_all(TimerKind kind) {
  state_.execute("DELETE FROM timers WHERE job = ? AND kind = ?", job_, number_of(kind));
}

std::vector<Timer> Timers::of_entity(TimerKind kind, const Event& event) {
  const std::string group = group_of(event);
  return read_timers(state_.query("SELECT id, event FROM timers INDEXED BY timers_of_entity "
                                  "WHERE job = ? AND kind = ? AND entity = ?",
                                  job_, number_of(kind), Blob{group}),
                     std::numeric_limits<std::size_t>::max());
}

std::vector<Timer> Timers::due_by(TimerKind kind, Time time) {
  return read_timers(
      state_.query(
          "SELECT id, event FROM timers WHERE job = ? AND kind = ? AND due <= ? ORDER BY due, id LIMIT 1000",
          job_, number_of(kind), time),
      std::size_t{4} << 20);
}

std::optional<Time> Timers::next_due() {
  std::optional<Time> next;
  for (const TimerKind kind : {TimerKind::debouncing, TimerKind::planned}) {
    auto row = state_.query("SELECT due FROM timers WHERE job = ? AND kind = ? ORDER BY due LIMIT 1", job_,
                            number_of(kind));
    if (row.next() && (!next || row.time(0) < *next)) next = row.time(0);
  }
  return next;
}

}  // namespace rowcall::state
