#include "agent/polling/restart.hpp"

#include "agent/state/jobs.hpp"
#include "agent/state/table_memory.hpp"
#include "cursor/poller.hpp"

namespace rowcall {
namespace {

// A service that polls meanwhile can win the race for the first save, but hardly this often.
constexpr int most_attempts = 50;

class RestartedMemory : public state::TableMemory {
 public:
  RestartedMemory(state::File& state, std::int64_t table,
                  const std::function<void(const PollProgress&)>& show)
      : TableMemory(state, table), show_(show) {}

  void save(const Progress& progress, const Origin& origin, Step step) override {
    progress_.rows += std::ssize(step.put_rows);
    TableMemory::save(progress, origin, std::move(step));
    saved_ = progress;
    show_(progress_);
  }

  const std::optional<Progress>& saved() const { return saved_; }

 private:
  void accept(const Origin& /*origin*/, std::vector<Change>& /*changes*/) override {
    throw std::logic_error("a restart has found changes");
  }
  void accepted() override {}

  const std::function<void(const PollProgress&)>& show_;
  PollProgress progress_{Stopwatch::now()};
  std::optional<Progress> saved_;
};

}  // namespace

std::optional<std::string> restart_table(state::File& state, const JobConfig& job, std::size_t table,
                                         const Start& start,
                                         const std::function<void(const PollProgress&)>& show) {
  state::Transaction registration(state);
  const state::JobIds ids = state::register_job(state, job);
  state::set_catching_up(state, ids.job, true);
  registration.commit();

  RestartedMemory memory(state, ids.tables[table], show);
  pg::Connection connection(*job.database);
  ActivityProbe probe;
  Pace pace{.may_go_on = [] { return true; }};
  for (int attempt = 1; !memory.saved(); ++attempt) {
    try {
      Poller(job.tables[table], memory).restart({connection, probe, Stopwatch::now(), pace}, start);
    } catch (const state::Superseded&) {
      // After the first save, it means that the service has taken over the rest.
      if (attempt == most_attempts) throw;
    }
  }

  state::Transaction transaction(state);
  if (state::Health health = state::load_health(state, ids.job); health.state == "stopped") {
    state::save_health(state, ids.job, {.state = "ok", .last_poll = health.last_poll});
  }
  // Again, since a poll that was under way may have caught up with the old cursor.
  state::set_catching_up(state, ids.job, true);
  state::announce_steering(state, ids.job);
  transaction.commit();
  if (start.kind != Start::Kind::now) return start.kind == Start::Kind::value ? Mark(start.value) : Mark();
  return memory.saved()->cursor ? memory.saved()->cursor->base : Mark();
}

}  // namespace rowcall
