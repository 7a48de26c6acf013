#include "cursor/progress.hpp"

#include <concepts>

#include "core/event/json.hpp"

namespace rowcall {
namespace {

template <typename Record, typename Type>
concept Is = std::same_as<std::remove_const_t<Record>, Type>;

// The names are part of the state file's format. One that is absent there keeps its default.
#define SAVED(Type, ...)                               \
  void each_field(Is<Type> auto& record, auto visit) { \
    __VA_ARGS__;                                       \
  }
#define FIELD(name) visit(#name, record.name)
#define FIELD_AS(saved_name, name) visit(saved_name, record.name)

SAVED(Position, FIELD(values), FIELD(before))
SAVED(OpenTransaction, FIELD(id), FIELD(pid), FIELD(since))
SAVED(Watermarks::Floor, FIELD(transaction), FIELD(value))
SAVED(Watermarks::StandbyFloor, FIELD(xmax), FIELD(value))
SAVED(Watermarks::PastTop, FIELD(clock), FIELD(value))
SAVED(Watermarks::TopWriters, FIELD(ids), FIELD(xmax))
SAVED(Watermarks, FIELD(top), FIELD(top_writers), FIELD(safe), FIELD(floors),
      FIELD_AS("holds", standby_floors), FIELD(past_tops), FIELD_AS("owed", reread_from))
SAVED(TableIdentity, FIELD(database_setting), FIELD(database), FIELD(system), FIELD(table), FIELD(cursor),
      FIELD(cursor_type), FIELD(key), FIELD(database_oid), FIELD(table_oid))
SAVED(SetBackEvidence, FIELD_AS("identity", incarnation), FIELD(top_xmin), FIELD(top_hash),
      FIELD(last_maximum), FIELD(last_lowest), FIELD(set_back), FIELD(is_elsewhere))
SAVED(CursorProgress, FIELD(writes_at_last_reread), FIELD(base), FIELD_AS("ledger", watermarks),
      FIELD_AS("lineage", evidence), FIELD(order), FIELD(types), FIELD(hashed), FIELD(by_content),
      FIELD(oldest), FIELD(frontier), FIELD(base_is_history), FIELD_AS("priming", listing_history),
      FIELD(future_rows), FIELD(late_rows), FIELD(base_skips_ahead), FIELD(null_rows))
SAVED(CopyProgress, FIELD(columns), FIELD(refreshing_columns), FIELD(where), FIELD(where_is_mixed),
      FIELD(building), FIELD(fires_above), FIELD(unsettled_after), FIELD(resume), FIELD(sweep_where),
      FIELD_AS("settling", finding_deletes), FIELD(swept), FIELD(last_bucket), FIELD(column_types),
      FIELD(key_types))
SAVED(SweepProgress, FIELD(key_types), FIELD(baseline_from), FIELD(baseline_next), FIELD(has_key_spans),
      FIELD(incarnation), FIELD(baseline_is_blocked), FIELD(listing_keys), FIELD(last_listed_key),
      FIELD(resume), FIELD(snapshot), FIELD(swept), FIELD(rows_below_cursor), FIELD(cause), FIELD(cure),
      FIELD(explained))
SAVED(ServerLife, FIELD(started), FIELD(timeline), FIELD(recovered_to), FIELD(stats_reset))
SAVED(RowSighting, FIELD(hash), FIELD(xmin))
SAVED(Witness, FIELD(position), FIELD(rows), FIELD(lowest), FIELD(frontier), FIELD(wal), FIELD(was_read),
      FIELD(first_hash), FIELD(latest), FIELD(horizon))
SAVED(ServerHistory, FIELD(is_known), FIELD(system), FIELD(xmax), FIELD(wal), FIELD(timeline),
      FIELD(last_started), FIELD(primary), FIELD(witnesses), FIELD(hashed_columns), FIELD(witnesses_read),
      FIELD(reset_to), FIELD(doubted_from))
SAVED(Progress, FIELD_AS("source", identity), FIELD(cursor), FIELD(copy), FIELD(sweep), FIELD(server))

#undef SAVED
#undef FIELD
#undef FIELD_AS

template <typename T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;
template <typename T>
concept Maybe = std::same_as<T, std::optional<typename T::value_type>>;

// An optional is a list of at most one, since optionals nest.
template <typename T>
Json to_json(const T& value) {
  if constexpr (std::same_as<T, Time>) {
    return Json(static_cast<std::int64_t>(value.time_since_epoch().count()));
  } else if constexpr (List<T>) {
    Json::Array items;
    for (const auto& item : value) items.push_back(to_json(item));
    return Json(std::move(items));
  } else if constexpr (Maybe<T>) {
    return Json(value ? Json::Array(1, to_json(*value)) : Json::Array());
  } else if constexpr (std::integral<T> || std::same_as<T, std::string>) {
    return Json(value);
  } else {
    Json::Object members;
    each_field(value,
               [&](const char* name, const auto& field) { members.emplace_back(name, to_json(field)); });
    return Json(std::move(members));
  }
}

template <typename T>
void from_json(const Json& json, T& value) {
  if constexpr (std::same_as<T, Time>) {
    value = Time(Duration(json.as_int().value()));
  } else if constexpr (List<T>) {
    for (const Json& item : json.items()) from_json(item, value.emplace_back());
  } else if constexpr (Maybe<T>) {
    for (const Json& item : json.items()) from_json(item, value.emplace());
  } else if constexpr (std::same_as<T, bool>) {
    value = json.as_bool();
  } else if constexpr (std::integral<T>) {
    value = json.as_int().value();
  } else if constexpr (std::same_as<T, std::string>) {
    value = json.as_string();
  } else {
    each_field(value, [&](const char* name, auto& field) {
      if (const Json* member = json.find(name)) from_json(*member, field);
    });
  }
}

}  // namespace

std::string Progress::encode() const {
  return to_json(*this).dump();
}

Progress Progress::decode(const std::string& text) {
  Progress progress;
  try {
    from_json(Json::parse(text), progress);
  } catch (const std::exception& failure) {
    throw Damaged(failure.what());
  }
  return progress;
}

}  // namespace rowcall
