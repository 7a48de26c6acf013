#include "sinks/sql/mirror_sender.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace rowcall::sql {

MirrorSender::MirrorSender(const writing::Destination& destination, const pg::QualifiedName& table,
                           SinkHost& host)
    : destination_(destination), table_(table), host_(host), writer_(destination, host) {}

std::vector<Outcome> MirrorSender::send(std::span<const Message> messages) {
  std::optional<MirrorTarget> target;
  try {
    // Asking for each try follows an ALTER TABLE at once, for a small part of a page's cost.
    target = MirrorTarget::describe(writer_.connection(), table_);
  } catch (const pg::Failure& failure) {
    // No row has been sent, so the message can quote none.
    return {messages.size(), Outcome::unreachable(failure.reveal())};
  }
  const MirrorStatements statements(*target);
  std::vector<Item> items(messages.size());
  for (std::size_t at = 0; at < items.size(); ++at) {
    const Event& event = *messages[at].event;
    items[at].event = &event;
    try {
      items[at].row = statements.fit(messages[at].body, event.origin->key, event.kind == EventKind::remove);
    } catch (const Error& error) {
      const bool has_key = std::ranges::all_of(
          event.origin->key, [&](auto& name) { return statements.place_of(name).has_value(); });
      items[at].outcome =
          has_key ? Outcome::failed_for_good(error.what()) : Outcome::suspected_outage(error.what());
    }
  }

  write_all(statements, items);

  std::vector<Outcome> outcomes;
  outcomes.reserve(items.size());
  for (std::size_t at = 0; at < items.size(); ++at) {
    Outcome& outcome = outcomes.emplace_back(std::move(items[at].outcome).value_or(Outcome::delivered()));
    if (messages[at].wants_answer) outcome.answer = "[]";
  }
  return outcomes;
}

// The items that are written with others are left without an outcome.
void MirrorSender::write_all(const MirrorStatements& statements, std::span<Item> items) {
  writing::HoldPolicy policy(destination_);
  std::size_t width = items.size();
  while (!items.empty()) {
    std::vector<const MirrorRow*> page;
    Item* last = nullptr;
    std::size_t passed = 0;
    for (; passed < items.size() && page.size() < (is_watched_ ? 1 : width); ++passed) {
      Item& item = items[passed];
      if (!item.outcome) item.outcome = policy.holds(*item.event);
      if (item.outcome) continue;
      page.push_back(&item.row);
      last = &item;
    }
    if (last == nullptr) return;

    Outcome outcome;
    if (page.size() == 1) {
      last->outcome = outcome = write_alone(statements.write(page), *last->event);
    } else if (const auto fewer = write_page(statements.write(page), page.size())) {
      width = *fewer;
      continue;
    }
    policy.note(*last->event, outcome);
    items = items.subspan(passed);
    if (outcome.kind == Outcome::Kind::delivered) width = std::min(2 * width, items.size());
  }
}

std::optional<std::size_t> MirrorSender::write_page(const std::vector<pg::Sql>& statements,
                                                    std::size_t rows) {
  try {
    pg::Transaction transaction(writer_.connection(), pg::Access::write,
                                Stopwatch::now() + destination_.timeout / 2);
    is_watched_ = !host_.commit_shared(transaction, [&] {
      for (const pg::Sql& statement : statements) transaction.query(statement);
    });
    if (!is_watched_) return std::nullopt;
  } catch (const pg::Failure& failure) {
    // After a time-out or a lost connection, each half could take as long again.
    if (failure.kind() == pg::Failure::Kind::refused) return rows / 2;
  }
  return 1;
}

Outcome MirrorSender::write_alone(std::vector<pg::Sql> statements, const Event& event) {
  const writing::Write write{&event, destination_.sink, std::move(statements)};
  Outcome outcome = writer_.apply(write);
  if (!writer_.was_rejected()) return outcome;
  // A statement that cannot even be planned lacks a right or an index, which is not the row's fault.
  try {
    if (!writing::planning_failure(writer_.connection(), write.statements.back())) return outcome;
    return Outcome::unreachable(outcome.reason + "; see `rowcall check`");
  } catch (const pg::Failure& failure) {
    return Outcome::unreachable(failure.reason());
  }
}

}  // namespace rowcall::sql
