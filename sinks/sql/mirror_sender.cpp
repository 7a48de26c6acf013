#include "sinks/sql/mirror_sender.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "sinks/sql/joint_write.hpp"

namespace rowcall::sql {
namespace {

// A joint write reads the source in several steps, between which its writers go on, so it may clash by bad
// luck.
constexpr int most_clashes_of_a_row = 5;
constexpr int most_clashes_of_a_page = 2;
// This is longer than the server takes to end a deadlock, or to cancel an autovacuum.
constexpr Duration first_wait_for_a_lock{2000};
constexpr Duration later_wait_for_a_lock{20};
constexpr int most_pages_without_copy = 256;

Outcome locked_table(const std::string& name) {
  return Outcome::unreachable(name +
                              ", or a row or table that its write involves, is locked by another session")
      .of_table();
}

// Without such a column no row can be written, so this one is not to blame.
bool lacks_a_renamed_column(const MirrorStatements& statements, const MirrorRow& row) {
  const std::vector<TargetColumn>& columns = statements.target().columns;
  for (std::size_t at = 0; at < columns.size(); ++at) {
    if (columns[at].is_not_null && !columns[at].has_default && statements.may_be_renamed(row, at))
      return true;
  }
  return false;
}

}  // namespace

MirrorSender::MirrorSender(const writing::Destination& destination, const MirrorName& name, SinkHost& host)
    : destination_(destination), name_(name), host_(host), writer_(destination, host) {}

// With one target there is nothing else to go on with, and a locked row holds up only itself.
Duration MirrorSender::wait_for_a_lock(const std::string& target) const {
  if (name_.is_one_table()) return Duration(0);
  return locked_.contains(target) ? later_wait_for_a_lock
                                  : std::min(first_wait_for_a_lock, destination_.timeout / 4);
}

// Asking for each try follows an ALTER TABLE at once, for a small part of a page's cost.
MirrorSender::Item MirrorSender::item_for(const Message& message, Targets& targets) {
  const Event& event = *message.event;
  const std::string& source = event.origin->table;
  if (const auto missing = targets.missing.find(source); missing != targets.missing.end())
    return {.event = &event, .outcome = missing->second};
  const Target*& target = targets.by_source[source];
  if (target == nullptr) {
    if (!name_.is_one_table() && !pg::QualifiedName::try_parse(source)) {
      return {
          .event = &event,
          .outcome = Outcome::failed_for_good("the event does not say which of the job's tables it is from")};
    }
    const pg::QualifiedName name = name_.target_of(source);
    auto known = targets.by_name.find(name.text());
    try {
      const pg::Connection::LockTimeout patience(writer_.connection(), wait_for_a_lock(name.text()));
      if (known == targets.by_name.end())
        known =
            targets.by_name.emplace(name.text(), MirrorTarget::describe(writer_.connection(), name)).first;
    } catch (const pg::Failure& failure) {
      const bool is_locked = failure.is(pg::Cause::locked);
      if (!is_locked && !failure.blames_statement()) throw;
      if (is_locked) locked_.insert(name.text());
      targets.missing[source] =
          is_locked ? locked_table(name.text())
                    : Outcome::unreachable(failure.reveal() + "; see `rowcall check`").of_table();
      return item_for(message, targets);
    }
    target = &known->second;
  }
  try {
    MirrorRow row =
        target->statements.fit(message.body, event.origin->key, event.kind == EventKind::remove, event.exact);
    target->statements.clear_columns(row, message.excluded);
    const bool is_new =
        event.kind == EventKind::insert && event.source == EventSource::records && message.attempt == 1;
    return {&event, target, std::move(row), is_new};
  } catch (const Error& error) {
    const bool has_key = std::ranges::all_of(
        event.origin->key, [&](auto& name) { return target->statements.place_of(name).has_value(); });
    return {.event = &event,
            .outcome = has_key ? Outcome::failed_for_good(error.what())
                               : Outcome::suspected_outage(error.what()).of_table()};
  }
}

std::vector<Outcome> MirrorSender::send(std::span<const Message> messages) {
  Targets targets;
  std::vector<Item> items;
  items.reserve(messages.size());
  bool as_replica = false;
  try {
    for (const Message& message : messages) items.push_back(item_for(message, targets));
    as_replica = std::ranges::any_of(targets.by_name,
                                     [](const auto& each) { return each.second.table.has_triggers; }) &&
                 may_write_as_replica(writer_.connection());
  } catch (const pg::Failure& failure) {
    // No row has been sent, so the message can quote none.
    return {messages.size(), Outcome::unreachable(failure.reveal())};
  }

  write_all(items, as_replica);

  std::vector<Outcome> outcomes;
  outcomes.reserve(items.size());
  for (std::size_t at = 0; at < items.size(); ++at) {
    Outcome& outcome = outcomes.emplace_back(std::move(items[at].outcome).value_or(Outcome::delivered()));
    if (messages[at].wants_answer) outcome.answer = "[]";
  }
  return outcomes;
}

// The items that are written with others are left without an outcome.
void MirrorSender::write_all(std::span<Item> items, bool as_replica) {
  writing::HoldPolicy policy(destination_);
  std::size_t width = items.size();
  while (!items.empty()) {
    MirrorPage page(as_replica);
    Item* last = nullptr;
    std::size_t passed = 0;
    for (; passed < items.size() && page.has_room() && page.size() < (is_watched_ ? 1 : width); ++passed) {
      Item& item = items[passed];
      if (!item.outcome) item.outcome = policy.holds(*item.event);
      if (item.outcome) continue;
      if (last != nullptr && item.target != last->target &&
          (is_locked(*item.target) || is_locked(*last->target)))
        break;
      page.add(item.target->statements, item.row, item.is_new);
      last = &item;
    }
    if (last == nullptr) return;

    Outcome outcome;
    clashes_ = 0;
    has_met_a_lock_ = false;
    if (page.size() == 1) {
      last->outcome = outcome = write_alone(page, *last);
    } else if (const auto fewer = write_page(page)) {
      width = *fewer;
      if (!has_met_a_lock_ || page.names_of_targets().size() > 1) continue;
      outcome = locked_table(last->target->table.name.text());
    }
    if (outcome.is_of_table) {
      for (Item& item : items) {
        if (!item.outcome && item.target == last->target) item.outcome = outcome;
      }
      continue;
    }
    items = items.subspan(passed);
    policy.note(*last->event, outcome);
    if (outcome.kind == Outcome::Kind::delivered) width = std::min(2 * width, items.size());
  }
}

// Counts a failure that a joint write may get round. Plain writes to tied tables can also deadlock each
// other.
void MirrorSender::write(const MirrorPage& page, pg::Transaction& transaction) try {
  const std::vector<std::string> names = page.names_of_targets();
  if (const Duration wait = wait_for_a_lock(names.front()); wait > Duration(0))
    transaction.query(pg::Sql("SELECT pg_catalog.set_config('lock_timeout', ")
                      << pg::number(wait.count()) << ", true)");
  if (page.has_ties() && (clashes_ > 0 || expects_clash_ || page.may_cascade())) {
    expects_clash_ = false;
    expects_clash_ = page.write_jointly(transaction, host_.mirror_sources(), clashes_ > 0);
  } else if (page.suits_copy() &&
             std::exchange(pages_without_copy_, std::max(pages_without_copy_ - 1, 0)) == 0) {
    is_copying_ = true;
    page.write_by_copy(transaction);
    is_copying_ = false;
  } else {
    page.write_plainly(transaction);
  }
  locked_.erase(names.front());
} catch (const pg::Failure& failure) {
  if (!is_copying_ && page.has_ties() && failure.is(pg::Cause::clash, pg::Cause::conflict)) ++clashes_;
  has_met_a_lock_ = failure.is(pg::Cause::locked) && !name_.is_one_table();
  if (has_met_a_lock_) std::ranges::move(page.names_of_targets(), std::inserter(locked_, locked_.end()));
  throw;
}

std::optional<std::size_t> MirrorSender::write_page(const MirrorPage& page) {
  while (true) {
    const int clashes_before = clashes_;
    is_copying_ = false;
    try {
      pg::Transaction transaction(writer_.connection(), pg::Access::write,
                                  Stopwatch::now() + destination_.timeout / 2);
      is_watched_ = !host_.commit_shared(transaction, [&] { write(page, transaction); });
      return is_watched_ ? std::optional<std::size_t>(1) : std::nullopt;
    } catch (const Error& error) {
      const auto* failure = dynamic_cast<const pg::Failure*>(&error);
      if (has_met_a_lock_) return page.size();
      // After a time-out or a lost connection, each half could take as long again.
      if (failure != nullptr && failure->kind() != pg::Failure::Kind::refused) return 1;
    }
    if (is_copying_) {
      pages_without_copy_ = last_pause_of_copy_ = std::min(4 * last_pause_of_copy_, most_pages_without_copy);
    } else if (clashes_ == clashes_before || clashes_ == most_clashes_of_a_page) {
      return page.size() / 2;
    }
  }
}

Outcome MirrorSender::write_alone(const MirrorPage& page, const Item& item) {
  bool blames_statement = false;
  bool is_target_unfit = false;
  is_copying_ = false;
  const writing::Write alone{
      .cause = item.event, .action = destination_.sink, .work = [&](pg::Transaction& transaction) {
        try {
          write(page, transaction);
        } catch (const UnfitTarget&) {
          is_target_unfit = true;
          throw;
        } catch (const pg::Failure& failure) {
          blames_statement = failure.blames_statement();
          // A joint write may lack the index of another table than the page's.
          is_target_unfit = page.has_ties() && failure.is(pg::Cause::bad_column_reference);
          is_target_unfit |=
              failure.is(pg::Cause::constraint) && lacks_a_renamed_column(item.target->statements, item.row);
          throw;
        }
      }};
  Outcome outcome;
  for (int tries = 0; tries == clashes_ && tries < most_clashes_of_a_row; ++tries)
    outcome = writer_.apply(alone);
  if (has_met_a_lock_) return locked_table(page.names_of_targets().front());
  if (is_target_unfit) return Outcome::unreachable(outcome.reason + "; see `rowcall check`").of_table();
  if (!writer_.was_rejected()) return outcome;
  // A statement that cannot even be planned lacks a right or an index, which is not the row's fault.
  try {
    if (!writing::planning_failure(writer_.connection(), page.statements().back())) {
      // What it lacked may have been made just now.
      return blames_statement ? writer_.apply(alone) : outcome;
    }
    return Outcome::unreachable(outcome.reason + "; see `rowcall check`").of_table();
  } catch (const pg::Failure& failure) {
    return Outcome::unreachable(failure.reason());
  }
}

}  // namespace rowcall::sql
