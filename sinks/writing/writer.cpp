#include "sinks/writing/writer.hpp"

#include <fmt/core.h>

#include "core/settings/units.hpp"
#include "sinks/writing/answer.hpp"
#include "sinks/writing/receipts.hpp"

namespace rowcall::writing {
namespace {

using namespace std::chrono_literals;

// A shared transaction holds the row locks of all its writes, so it neither lasts nor waits for long.
constexpr Duration sharing_window = 50ms;
constexpr Duration longest_shared_wait = 500ms;
constexpr Duration pruning_interval = 1h;
constexpr Duration pause_of_sharing = 1min;

// PostgreSQL merges the identical notifications of one transaction. They may come from a trigger or a rule of
// a table that this one has written, or from any other function, since those can call each other.
bool may_have_notified(pg::Transaction& transaction) {
  const pg::Sql sql(R"(
    WITH written AS (SELECT relation FROM pg_catalog.pg_locks
                     WHERE pid = pg_catalog.pg_backend_pid() AND mode = 'RowExclusiveLock')
    SELECT EXISTS (
      SELECT FROM pg_catalog.pg_proc p WHERE oid >= 16384
      AND CASE prosrc WHEN '' THEN pg_catalog.pg_get_functiondef(oid) ELSE prosrc END
          ~* '[[:<:]](pg_)?notify[[:>:]]|triggered_change_notification'
      AND (prorettype NOT IN ('pg_catalog.trigger'::regtype, 'pg_catalog.event_trigger'::regtype)
           OR EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgfoid = p.oid AND tgrelid IN (TABLE written))))
    OR EXISTS (SELECT FROM pg_catalog.pg_rewrite WHERE oid >= 16384 AND ev_type <> '1'
               AND pg_catalog.pg_get_ruledef(oid) ~* 'notify' AND ev_class IN (TABLE written)))");
  return transaction.query(sql).flag(0, 0);
}

}  // namespace

Writer::Writer(const Destination& destination, SinkHost& host)
    : destination_(destination),
      host_(host),
      connection_(std::make_unique<pg::Connection>(destination.database)) {}

void Writer::run(pg::Transaction& transaction, const Write& write) const {
  const auto& receipts = destination_.receipts;
  const std::string id = receipts ? write.cause->id.text() : "";
  if (receipts && !claim_receipt(transaction, *receipts, id, write.action)) {
    if (write.answer == nullptr) return;
    auto answer = saved_answer(transaction, *receipts, id, write.action);
    if (!answer) throw Error("the event was written before its answer was wanted, so its receipt has none");
    *write.answer = std::move(*answer);
    return;
  }
  if (write.work) write.work(transaction);
  pg::Rows returned;
  for (const auto& statement : write.statements) {
    if (pg::Rows rows = transaction.query(statement); write.answer != nullptr && returns_rows(rows))
      returned = std::move(rows);
  }
  if (write.answer == nullptr) return;
  *write.answer = answer_of(transaction, returned);
  if (receipts) save_answer(transaction, *receipts, id, write.action, *write.answer);
}

Outcome Writer::apply(const Write& write) {
  rejected_ = false;
  if (write.empty()) return Outcome::delivered();
  bool is_committing = false;
  try {
    pg::Transaction transaction(*connection_, pg::Access::write, Stopwatch::now() + destination_.timeout);
    host_.commit_write(transaction, *write.cause, [&] {
      run(transaction, write);
      is_committing = true;
    });
    return Outcome::delivered();
  } catch (const pg::Failure& failure) {
    if (write.answer != nullptr && failure.blames_statement()) {
      if (auto outcome = receipts_lack_answers()) return *outcome;
    }
    return outcome_of(failure, is_committing);
  } catch (const Error& error) {
    return Outcome::failed(error.reason());
  }
}

Outcome Writer::outcome_of(const pg::Failure& failure, bool was_committing) {
  using enum pg::Failure::Kind;

  if (failure.kind() == unreachable) return Outcome::unreachable(failure.reason());
  if (failure.is(pg::Cause::read_only)) {
    // After a failover, a new connection may find the primary under the same name.
    connection_ = std::make_unique<pg::Connection>(destination_.database);
    return Outcome::unreachable(fmt::format("database \"{}\" is read-only: ", destination_.database.name) +
                                failure.reason());
  }
  // The server's own time-out has a code. A COMMIT without an answer may have worked, and must not be
  // repeated without end.
  const bool went_silent = failure.kind() == timeout && failure.is(pg::Cause::none) && !was_committing;

  if (failure.kind() == lost || went_silent || failure.is_servers_trouble())
    return Outcome::suspected_outage(failure.reason());
  rejected_ = failure.blames_statement() || (failure.blames_values() && !failure.is(pg::Cause::raised));
  return Outcome::failed(failure.reason());
}

std::optional<Outcome> Writer::receipts_lack_answers() {
  if (!destination_.receipts) return std::nullopt;
  try {
    const auto error = check_saved_answers(*connection_, *destination_.receipts);
    if (!error) return std::nullopt;
    return Outcome::unreachable(fmt::format("{}; run: {}", error->what(), error->hint()));
  } catch (const pg::Failure& failure) {
    return Outcome::unreachable(failure.reason());
  }
}

std::size_t Writer::apply_together(std::span<const Write> writes) {
  if (writes.size() < 2 || !can_share()) return 0;
  const auto start = Stopwatch::now();
  std::size_t committed = 0;
  try {
    while (committed < writes.size() && since(start) < destination_.timeout) {
      if (writes[committed].empty()) {
        ++committed;
        continue;
      }
      pg::Transaction transaction(*connection_, pg::Access::write, Stopwatch::now() + longest_shared_wait);
      const auto began = Stopwatch::now();
      std::size_t next = committed;
      const bool shared = host_.commit_shared(transaction, [&] {
        for (; next < writes.size() && (next == committed || since(began) < sharing_window); ++next) {
          if (!writes[next].empty()) run(transaction, writes[next]);
        }
        if (next - committed == 1 || !may_have_notified(transaction)) return;
        next_sharing_ = Stopwatch::now() + pause_of_sharing;
        throw Error("the writes may send notifications");
      });
      if (!shared) break;
      committed = next;
    }
  } catch (const Error& failure) {
    log::write(log::Level::debug, {host_.job(), destination_.sink},
               fmt::format("writing one event at a time after: {}", failure.what()));
  }
  return committed;
}

void Writer::prune_receipts_if_due(std::span<const Outcome> outcomes) {
  if (!destination_.receipts || Stopwatch::now() < next_pruning_) return;
  for (const Outcome& outcome : outcomes) {
    if (outcome.pauses_sink() || outcome.kind == Outcome::Kind::not_attempted) return;
  }
  const log::Subject subject{host_.job(), destination_.sink};
  next_pruning_ = Stopwatch::now() + pruning_interval;
  try {
    if (prune_receipts(*connection_, *destination_.receipts)) next_pruning_ = {};
    pruning_error_.ended(subject, "pruning receipts works again");
  } catch (const Error& failure) {
    pruning_error_.failed(subject, fmt::format("cannot prune receipts: {}", failure.what()),
                          "run `rowcall check`");
  }
}

std::optional<Outcome> HoldPolicy::holds(const Event& event) const {
  if (for_all_) return for_all_;
  if (failed_entities_.contains(event)) return Outcome::failed("an earlier event failed");
  if (start_ && since(*start_) >= destination_.timeout) {
    return Outcome::not_attempted(
        fmt::format("earlier events used up the timeout of {}", format_duration(destination_.timeout)));
  }
  return std::nullopt;
}

void HoldPolicy::note(const Event& event, const Outcome& outcome) {
  if (!start_) start_ = Stopwatch::now();
  // An event that was never sent must not share the suspicion.
  if (outcome.pauses_sink())
    for_all_ = outcome.kind == Outcome::Kind::unreachable ? outcome : Outcome::not_attempted(outcome.reason);
  failed_entities_.note(event, outcome);
}

}  // namespace rowcall::writing
