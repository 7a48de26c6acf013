#include "cursor/source.hpp"

#include <fmt/core.h>

#include "cursor/poller.hpp"
#include "cursor/read/sql_table_reader.hpp"

namespace rowcall {
namespace {

std::string hint_for(const pg::Failure& failure) {
  if (failure.is(pg::Cause::out_of_locks))
    return "the server has no room for more locks; raise its max_locks_per_transaction";
  if (failure.is(pg::Cause::no_right) && failure.hint().empty())
    return "`rowcall check` prints the GRANT that this role needs";
  return failure.hint();
}

// A poller on a server.
class PollingSource final : public Source {
 public:
  PollingSource(TableSpec spec, CursorStore& store, ActivityProbe& probe)
      : spec_(std::move(spec)), reader_(spec_, probe), poller_(spec_, reader_, store) {}

  Generator<Batch> poll(pg::Connection& connection, PollRequest request) override {
    return run(connection, request, [this, request] { return poller_.poll(request); });
  }
  Generator<Batch> reset(pg::Connection& connection, PollRequest request, Start start) override {
    return run(connection, request, [this, request, start] { return poller_.reset(request, start); });
  }
  Generator<Batch> sweep_slice(pg::Connection& connection, PollRequest request) override {
    return run(connection, request, [this, request] { return poller_.sweep_slice(request); });
  }
  std::optional<Time> sweep_owed_since(Duration every) const override {
    return poller_.sweep_owed_since(every);
  }
  const TableSpec& spec() const override { return poller_.spec(); }
  const PollResult& result() const override { return poller_.result(); }
  const TableShape* shape() const override { return poller_.shape(); }
  SourceStatus status() const override { return poller_.progress().status(); }

  // A table with partitions is left out, since its locks may need a turn.
  const TopCheck* likely_top_check(const PollRequest& request,
                                   std::shared_ptr<const ActivityReading> activity) {
    const CursorValue* maximum = poller_.top_to_check(request, std::move(activity));
    return maximum != nullptr && shape()->lock_cost.tables == 1 ? &reader_.top_check(*maximum) : nullptr;
  }

 private:
  Generator<Batch> run(pg::Connection& connection, PollRequest request,
                       std::function<Generator<Batch>()> begin) {
    // All reads of a poll must come from the server that it has checked.
    const pg::Connection::Pin pin(connection);
    reader_.use(connection, request.take_turn);
    for (bool is_retry = false;; is_retry = true) {
      try {
        co_yield begin();
        co_return;
      } catch (const pg::Failure& failure) {
        // A lock that was not granted says nothing against the description.
        using enum pg::Cause;
        if (failure.is(locked)) throw;
        poller_.forget_shape();
        // Since the table was described, it may have been dropped, lost a column, or come to refuse xmin.
        if (is_retry || !failure.is(missing_column, missing_table, bad_column_reference))
          throw failure.with_hint(hint_for(failure));
      } catch (const PutOff&) {
        throw;
      } catch (const Error&) {
        poller_.forget_shape();
        throw;
      }
    }
  }

  const TableSpec spec_;
  SqlTableReader reader_;
  Poller poller_;
};

}  // namespace

SourceStatus SourceStatus::of(const std::string& progress) {
  return Progress::decode(progress).status();
}

Sources::Sources() : probe_(std::make_unique<ActivityProbe>()) {}
Sources::~Sources() = default;

std::unique_ptr<Source> Sources::open(TableSpec spec, CursorStore& store) {
  return std::make_unique<PollingSource>(std::move(spec), store, *probe_);
}

void Sources::read_together(std::span<Source* const> sources, pg::Connection& connection,
                            const PollRequest& request) {
  const auto activity = probe_->read_since(request.due - request.activity_age, connection);
  std::vector<const TopCheck*> checks;
  for (Source* source : sources) {
    const TopCheck* check = dynamic_cast<PollingSource&>(*source).likely_top_check(request, activity);
    if (check != nullptr && !probe_->top_digests().find(*check, request.due)) checks.push_back(check);
  }
  if (checks.size() < 2) return;
  try {
    const pg::Connection::LockTimeout lock_timeout(connection, Duration(2));
    probe_->top_digests().read(checks, connection);
  } catch (const pg::Failure& failure) {
    // Each poll now makes its own check, and so finds out which table is locked or gone.
    if (failure.kind() == pg::Failure::Kind::unreachable) throw;
  }
}

std::optional<std::string> Sources::commit_mark(pg::Connection& connection, const PollRequest& request) {
  const auto activity = probe_->read_since(request.due - request.activity_age, connection);
  // A standby's snapshot may stay the same across a commit.
  if (activity->sent < request.due || activity->standby) return std::nullopt;
  const ServerLife& life = activity->server.life;
  return fmt::format("{} {} {} {}", activity->snapshot, life.started, life.timeline,
                     life.recovered_to.value_or(0));
}

Duration Sources::affordable_activity_age() {
  return probe_->time_between_readings();
}

}  // namespace rowcall
