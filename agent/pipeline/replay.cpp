#include "agent/pipeline/replay.hpp"

#include <algorithm>

#include "core/event/key_text.hpp"

namespace rowcall {

Replay::Replay(const JobConfig& job, state::JobStore& store, DatabaseAccess& database, const TableSpec& table,
               const std::string& condition)
    : job_(job),
      connection_(database),
      reader_(job, store, database, table, store.table_id(table.name.text()).value()),
      // The line break ends a trailing "-- comment".
      choice_{.condition = pg::Sql("(") << pg::Configured{condition} << "\n)",
              .most = ChosenRowsReader::most_rows,
              .needs_copy = false} {}

// Nothing if the key may be that of other rows too, or of none.
std::optional<std::string> Replay::key_to_find(const Event& event) const {
  const std::vector<std::string>& key = event.origin->key;
  const bool is_unique = reader_.shape().key_is_unique || reader_.table().follows_rows() ||
                         std::ranges::any_of(job_.sinks, [](const auto& sink) { return sink->latest; });
  const auto is_null = [&](const std::string& column) { return key_in_text(event.row, {column}) == "null"; };
  return is_unique && std::ranges::none_of(key, is_null) ? key_object(event.row, key) : std::nullopt;
}

Replay::Page Replay::next_page() {
  using Held = state::RefillRow::Held;
  ChosenRows chosen = reader_.read(*connection_, choice_);
  has_more_ = chosen.next.has_value();
  choice_.after = chosen.next.value_or("");
  Page page{{.table = reader_.table().name.text(), .is_replay = true}};
  for (Change& row : chosen.rows) {
    std::optional<Event> event = reader_.event_of(std::move(row), EventSource::replay, {});
    if (!event) continue;
    if (auto key = key_to_find(*event)) {
      page.rows.rows.push_back({Held::nothing, std::move(*key)});
    } else if (event->fault.empty()) {
      page.rows.rows.push_back({Held::exactly, std::move(event->row)});
    } else {
      page.faulty.push_back(std::move(*event));
    }
  }
  return page;
}

}  // namespace rowcall
