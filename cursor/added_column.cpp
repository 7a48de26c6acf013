#include "cursor/added_column.hpp"

#include <map>

#include "core/event/json.hpp"

namespace rowcall {

std::vector<std::pair<std::string, std::optional<CopiedRow>>> first_rows_and_copies(const WatchedTable& table,
                                                                                    int most) {
  const auto reader = table.reader.ranges(CopyRules().layout(table, table.shape.key));
  const Page page = reader->read({}, {}, {}, most);
  std::vector<std::string> keys(page.size());
  for (int row = 0; row < page.size(); ++row) keys[row] = reader->key_of(page, row);
  std::vector<std::pair<std::string, std::optional<CopiedRow>>> rows;
  for (int row = 0; std::optional<CopiedRow> & copied : table.store.copied_rows(keys, PageSize::most_bytes))
    rows.emplace_back(reader->change_for(page, row++).row, std::move(copied));
  return rows;
}

AddedColumn::AddedColumn(const WatchedTable& table, const std::string& name) : table_(table) {
  constexpr int most_rows = 60;
  const auto value_in = [&](const std::string& row) {
    const std::optional<Json> value = row.empty() ? std::nullopt : Json::parse_member(row, name);
    return value ? value->dump() : "";
  };
  const auto rows = first_rows_and_copies(table, most_rows);
  has_all_rows_ = std::ssize(rows) < most_rows;
  for (const auto& [row, copied] : rows) {
    if (std::string present = value_in(row); copied && !present.empty())
      rows_.push_back({value_in(copied->json), std::move(present)});
  }
}

bool AddedColumn::has_values_of_namesake(const FirstValue& first) const {
  const std::string unwritten = Json::parse(first.json.value_or("null")).dump();
  int lead = 0;
  for (const auto& [copied, present] : rows_) {
    if (!copied.empty() && copied != "null" && copied != unwritten) lead += copied == present ? 1 : -1;
  }
  return lead > 0;
}

// If no row has the default, and most have one other value, then either the column came with that and has got
// another default since, or it was filled. Only the second counts as updates in the server's statistics.
AddedColumn::Judged AddedColumn::judge(const FirstValue& guess,
                                       const std::optional<CountedWrites>& counted) const {
  std::map<std::string, std::int64_t> holders;
  for (const Values& row : rows_) ++holders[row.present];
  const auto most = std::ranges::max_element(holders, {}, &decltype(holders)::value_type::second);
  if (holders.contains(Json::parse(*guess.json).dump()) || most == holders.end() || most->first == "null" ||
      2 * most->second <= std::ssize(rows_))
    return {guess};
  const FirstValue shared{most->first, true};
  const std::optional<CountedWrites> now = counted ? table_.reader.settled_counts() : std::nullopt;
  if (!now || now->updates < counted->updates || now->inserts < counted->inserts) return {shared, true};
  const std::int64_t updates = now->updates - counted->updates;
  const std::int64_t rows = std::max(std::ssize(rows_), table_.shape.estimated_rows);
  if (updates < std::max(most->second, has_all_rows_ ? 0 : rows / 4)) return {shared};
  // Far more updates than a fill makes come from other writes, which may as well have made them all.
  return updates <= 3 * rows ? Judged{guess} : Judged{shared, true};
}

}  // namespace rowcall
