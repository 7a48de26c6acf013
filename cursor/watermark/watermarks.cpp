#include "cursor/watermark/watermarks.hpp"

#include <algorithm>

namespace rowcall {
namespace {

// Both bound the size of what is saved. Merging entries only makes a poll look further back.
constexpr std::size_t most_standby_floors = 16;
constexpr int past_tops_per_lookback = 16;

bool is_open_in(const Activity& activity, const Watermarks::Floor& floor) {
  return std::ranges::any_of(activity.open,
                             [&](const auto& open) { return open.continues(floor.transaction); });
}

}  // namespace

std::vector<CursorValue> Watermarks::values() const {
  std::vector<CursorValue> all{top, safe, reread_from.value_or(safe)};
  for (const Floor& floor : floors) all.push_back(floor.value);
  for (const StandbyFloor& floor : standby_floors) all.push_back(floor.value);
  for (const PastTop& past : past_tops) all.push_back(past.value);
  return all;
}

bool Watermarks::is_ahead_of(const Activity& activity) const {
  return std::ranges::any_of(floors, [&](const Floor& floor) {
    return floor.transaction.since >= activity.asked && !is_open_in(activity, floor);
  });
}

bool Watermarks::has_ended_below_safe(const Activity& activity) const {
  return std::ranges::any_of(
      floors, [&](const Floor& floor) { return floor.value != safe && !is_open_in(activity, floor); });
}

bool Watermarks::has_floor_below_safe() const {
  return std::ranges::any_of(floors, [&](const Floor& floor) { return floor.value != safe; });
}

Time Watermarks::first_seen(const OpenTransaction& transaction) const {
  const auto known = std::ranges::find_if(
      floors, [&](const Floor& floor) { return transaction.continues(floor.transaction); });
  return known == floors.end() ? transaction.since : known->transaction.since;
}

void Watermarks::advance(const ColumnMaximum& maximum, const Activity& activity, Duration lookback,
                         const CursorOrder& order) {
  if (order.below(top, maximum.value)) {
    top = maximum.value;
    top_writers.reset();
  }

  const CursorValue lowest_floor = lowest(order);
  // Writers seen on a primary go on unseen after a move to its standby.
  const CursorValue standby_floor = floors.empty() ? safe : lowest_floor;
  // A transaction may have begun and ended since the last poll.
  require_reread(safe, order);
  follow_transactions(activity, lowest_floor, order);
  follow_primary(activity, standby_floor, order);
  follow_top_writers(maximum, activity, order);
  raise_safe(maximum, activity, lookback, order);
}

CursorValue Watermarks::lowest(const CursorOrder& order) const {
  CursorValue value = reread_from ? order.lower(safe, *reread_from) : safe;
  for (const Floor& floor : floors) value = order.lower(value, floor.value);
  for (const StandbyFloor& floor : standby_floors) value = order.lower(value, floor.value);
  return value;
}

void Watermarks::go_back_to(const CursorValue& value, const CursorOrder& order) {
  reread_from = safe = order.lower(lowest(order), value);
  top = value;
  for (Floor& floor : floors) floor.value = order.lower(floor.value, value);
  standby_floors.clear();
  past_tops.clear();
  top_writers.reset();
}

void Watermarks::require_reread(const CursorValue& value, const CursorOrder& order) {
  reread_from = reread_from ? order.lower(*reread_from, value) : value;
}

void Watermarks::follow_transactions(const Activity& activity, const CursorValue& lowest_floor,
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
  for (const Floor& ended : floors) require_reread(ended.value, order);
  floors = std::move(still_open);
}

void Watermarks::follow_primary(const Activity& activity, const CursorValue& new_floor,
                                const CursorOrder& order) {
  while (!standby_floors.empty() && standby_floors.front().xmax <= activity.xmin) {
    require_reread(standby_floors.front().value, order);
    standby_floors.erase(standby_floors.begin());
  }
  if (!activity.standby || activity.xmin >= activity.xmax) return;
  if (standby_floors.size() == most_standby_floors ||
      (!standby_floors.empty() && standby_floors.back().xmax == activity.xmax)) {
    standby_floors.back() = {activity.xmax, order.lower(standby_floors.back().value, new_floor)};
  } else {
    standby_floors.push_back({activity.xmax, new_floor});
  }
}

void Watermarks::follow_top_writers(const ColumnMaximum& maximum, const Activity& activity,
                                    const CursorOrder& order) {
  if (!top || !order.below(top, maximum.clock_floor)) return top_writers.reset();
  TopWriters left{.xmax = top_writers ? top_writers->xmax : activity.standby ? activity.xmax : 0};
  if (left.xmax <= activity.xmin) left.xmax = 0;
  for (const OpenTransaction& transaction : activity.open) {
    const bool was_open = !top_writers || std::ranges::count(top_writers->ids, transaction.id) > 0;
    if (was_open || (!top_writers->ids.empty() && transaction.id.starts_with("-1/")))
      left.ids.push_back(transaction.id);
  }
  top_writers = std::move(left);
}

void Watermarks::raise_safe(const ColumnMaximum& maximum, const Activity& activity, Duration lookback,
                            const CursorOrder& order) {
  if (maximum.clock_floor) {
    safe = order.lower(top, maximum.clock_floor);
    return;
  }
  const bool noted = past_tops.empty()
                         ? safe == top
                         : past_tops.back().value == top ||
                               maximum.clock - past_tops.back().clock < lookback / past_tops_per_lookback;
  if (!noted) past_tops.push_back({maximum.clock, top});
  // A transaction that the activity does not list may have begun just after it was read.
  const Time listed_until = std::min(maximum.clock, activity.clock - Duration(1));
  while (!past_tops.empty() && past_tops.front().clock + lookback <= listed_until) {
    safe = past_tops.front().value;
    past_tops.erase(past_tops.begin());
  }
}

}  // namespace rowcall
