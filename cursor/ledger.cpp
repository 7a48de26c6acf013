#include "cursor/ledger.hpp"

#include <algorithm>

namespace rowcall {
namespace {

// Both bound the ledger's size. Merging entries only makes a poll look further back.
constexpr std::size_t most_holds = 16;
constexpr int past_tops_per_lookback = 16;

}  // namespace

void Ledger::advance(const Head& head, const Activity& activity, Duration lookback,
                     const CursorOrder& order) {
  if (order.below(top, head.maximum)) top = head.maximum;

  const Mark lowest_floor = lowest(order);
  // Writers seen on a primary go on unseen after a move to its standby.
  const Mark standby_floor = floors.empty() ? safe : lowest_floor;
  // A transaction may have begun and ended since the last poll.
  owe(safe, order);
  follow_transactions(activity, lowest_floor, order);
  follow_primary(activity, standby_floor, order);
  raise_safe(head, lookback, order);
}

Mark Ledger::lowest(const CursorOrder& order) const {
  Mark value = owed ? order.lower(safe, *owed) : safe;
  for (const Floor& floor : floors) value = order.lower(value, floor.value);
  for (const Hold& hold : holds) value = order.lower(value, hold.value);
  return value;
}

void Ledger::owe(const Mark& value, const CursorOrder& order) {
  owed = owed ? order.lower(*owed, value) : value;
}

void Ledger::follow_transactions(const Activity& activity, const Mark& lowest_floor,
                                 const CursorOrder& order) {
  std::vector<Floor> still_open;
  for (const OpenTransaction& transaction : activity.open) {
    const auto known = std::ranges::find_if(
        floors, [&](const Floor& floor) { return transaction.continues(floor.transaction); });
    if (known != floors.end()) {
      still_open.push_back({transaction, known->value});
      still_open.back().transaction.since = known->transaction.since;
      floors.erase(known);
    } else {
      // A prepared transaction that outlived a restart has a new id, so it may be any that was known.
      still_open.push_back({transaction, transaction.id.starts_with("-1/") ? lowest_floor : safe});
    }
  }
  for (const Floor& ended : floors) owe(ended.value, order);
  floors = std::move(still_open);
}

void Ledger::follow_primary(const Activity& activity, const Mark& new_floor, const CursorOrder& order) {
  while (!holds.empty() && holds.front().xmax <= activity.xmin) {
    owe(holds.front().value, order);
    holds.erase(holds.begin());
  }
  if (!activity.standby || activity.xmin >= activity.xmax) return;
  if (holds.size() == most_holds || (!holds.empty() && holds.back().xmax == activity.xmax)) {
    holds.back() = {activity.xmax, order.lower(holds.back().value, new_floor)};
  } else {
    holds.push_back({activity.xmax, new_floor});
  }
}

void Ledger::raise_safe(const Head& head, Duration lookback, const CursorOrder& order) {
  if (head.clock_floor) {
    safe = order.lower(top, head.clock_floor);
    return;
  }
  const bool noted = past_tops.empty()
                         ? safe == top
                         : past_tops.back().value == top ||
                               head.clock - past_tops.back().clock < lookback / past_tops_per_lookback;
  if (!noted) past_tops.push_back({head.clock, top});
  while (!past_tops.empty() && past_tops.front().clock + lookback <= head.clock) {
    safe = past_tops.front().value;
    past_tops.erase(past_tops.begin());
  }
}

}  // namespace rowcall
