#include "sinks/writing/writer.hpp"

#include <fmt/core.h>

#include "core/settings/units.hpp"
#include "sinks/writing/receipts.hpp"

namespace rowcall::writing {
namespace {

using namespace std::chrono_literals;

// A shared transaction holds the row locks of all its writes, so it neither lasts nor waits for long.
constexpr Duration sharing_window = 50ms;
constexpr Duration longest_shared_wait = 500ms;
constexpr Duration pruning_interval = 1h;

}  // namespace

Writer::Writer(const Destination& destination, SinkHost& host)
    : destination_(destination), host_(host), connection_(destination.database) {}

void Writer::run(pg::Transaction& transaction, const Write& write) const {
  const auto& receipts = destination_.receipts;
  if (receipts && !claim_receipt(transaction, *receipts, write.cause->id.text(), write.action)) return;
  for (const auto& statement : write.statements) transaction.query(statement);
}

Outcome Writer::apply(const Write& write) {
  rejected_ = false;
  if (write.statements.empty()) return Outcome::delivered();
  try {
    pg::Transaction transaction(connection_, pg::Access::write, Stopwatch::now() + destination_.timeout);
    host_.commit_write(transaction, destination_.database, *write.cause, [&] { run(transaction, write); });
    return Outcome::delivered();
  } catch (const pg::Failure& failure) {
    if (failure.kind() == pg::Failure::Kind::unreachable) return Outcome::unreachable(failure.what());
    const auto& code = failure.sqlstate();
    rejected_ = code.starts_with("22") || code.starts_with("23") || code.starts_with("42");
    return Outcome::failed(failure.what());
  } catch (const Error& error) {
    return Outcome::failed(error.what());
  }
}

std::size_t Writer::apply_together(std::span<const Write> writes) {
  if (writes.size() < 2 || !can_share()) return 0;
  const auto start = Stopwatch::now();
  std::size_t committed = 0;
  try {
    while (committed < writes.size() && since(start) < destination_.timeout) {
      if (writes[committed].statements.empty()) {
        ++committed;
        continue;
      }
      pg::Transaction transaction(connection_, pg::Access::write, Stopwatch::now() + longest_shared_wait);
      const auto began = Stopwatch::now();
      std::size_t next = committed;
      const bool shared = host_.commit_shared(transaction, [&] {
        for (; next < writes.size() && (next == committed || since(began) < sharing_window); ++next) {
          if (!writes[next].statements.empty()) run(transaction, writes[next]);
        }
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
    if (outcome.kind == Outcome::Kind::unreachable || outcome.kind == Outcome::Kind::not_attempted) return;
  }
  const log::Subject subject{host_.job(), destination_.sink};
  next_pruning_ = Stopwatch::now() + pruning_interval;
  try {
    if (prune_receipts(connection_, *destination_.receipts)) next_pruning_ = {};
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
  if (outcome.kind == Outcome::Kind::unreachable) for_all_ = outcome;
  failed_entities_.note(event, outcome);
}

}  // namespace rowcall::writing
