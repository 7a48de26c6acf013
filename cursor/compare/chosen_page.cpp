#include "cursor/compare/chosen_page.hpp"

#include <algorithm>
#include <limits>

#include "cursor/compare/copy_diff.hpp"

namespace rowcall {

// Rows go in the order in which the job finds them, unless the cursor may be NULL or move with an update.
Layout ChosenPages::layout(pg::Sql condition) const {
  const TableShape& shape = table_.shape;
  const bool by_cursor =
      shape.cursor && (shape.key.empty() || (!shape.cursor->nullable && !table_.spec.keeps_copy));
  Layout layout = updates_copy_ ? CopyRules().layout(table_, shape.key)
                                : Layout{.order = by_cursor ? cursor_then_key(shape) : shape.key,
                                         .is_unique = shape.key_is_unique || shape.key.empty()};
  if (layout.order.empty())
    throw Error(table_.spec.name.text() + " has neither a cursor nor a key to read it by");
  if (shape.key.empty()) {
    (condition.empty() ? condition : condition << " AND ") << shape.cursor->name << " IS NOT NULL";
    if (!shape.cursor_is_unique) layout.hashed = shape.columns;
  }
  layout.filter = std::move(condition);
  return layout;
}

void ChosenPages::add(const RangeReader& reader, const Page& page, ChosenPage& chosen) const {
  for (int row = 0; row < page.size(); ++row) {
    if (page.wanted(row)) chosen.rows.push_back(reader.change_for(page, row));
  }
  chosen.next = page.more() ? std::optional(page.position(page.size() - 1)) : std::nullopt;
  if (!updates_copy_) return;
  Finds finds = compare_with_copy(table_, reader, page, KnownRows(), CopyRules(), std::nullopt).finds;
  std::ranges::move(finds.changes, std::back_inserter(chosen.finds.changes));
  std::ranges::move(finds.quiet, std::back_inserter(chosen.finds.quiet));
  std::ranges::move(finds.edit.put_rows, std::back_inserter(chosen.finds.edit.put_rows));
}

// A limit on the rows also keeps the reader from reading ahead, so they are read during this call.
ChosenPage ChosenPages::matching(const pg::Sql& condition, const Position& after, std::int64_t most) const {
  const auto reader = table_.reader.ranges(layout(condition));
  ChosenPage chosen;
  add(*reader, reader->read(after, {}, {}, most), chosen);
  return chosen;
}

ChosenPage ChosenPages::with_keys(std::span<const std::string> keys) const {
  const KeyFilter filter = table_.reader.filter_for(keys);
  std::set<std::string> absent(filter.positions.begin(), filter.positions.end());
  const auto reader = table_.reader.ranges(layout(filter.condition));
  ChosenPage chosen;
  do {
    const Page page = reader->read(chosen.next.value_or(Position()), {}, {}, std::ssize(keys) + 1);
    add(*reader, page, chosen);
    for (int row = 0; row < page.size(); ++row) absent.erase(reader->key_of(page, row));
  } while (chosen.next);
  if (!updates_copy_) return chosen;

  const std::vector<std::string> gone(absent.begin(), absent.end());
  auto copies = table_.store.copied_rows(gone, std::numeric_limits<std::size_t>::max());
  for (std::size_t index = 0; index < gone.size(); ++index) {
    if (!copies[index]) continue;
    chosen.finds.edit.drop_rows.push_back(gone[index]);
    take_mark_of_old_row(*copies[index]);
    if (!copies[index]->json.empty())
      chosen.finds.changes.push_back({EventKind::remove, std::move(copies[index]->json)});
  }
  return chosen;
}

}  // namespace rowcall
