#include "cursor/read/matching_rows.hpp"

#include <fmt/core.h>

namespace rowcall {
namespace {

// Rows go in the order in which the job finds them, unless the cursor may be NULL or move with an update.
Layout layout_for_matches(const TableSpec& spec, const TableShape& shape, const std::string& condition) {
  const bool by_cursor = shape.cursor && (shape.key.empty() || (!shape.cursor->nullable && !spec.keeps_copy));
  // The line break ends a trailing "-- comment".
  Layout layout{.order = by_cursor ? cursor_then_key(shape) : shape.key,
                .is_unique = shape.key_is_unique || shape.key.empty(),
                .filter = pg::Sql("(") << pg::Configured{condition} << "\n)"};
  if (layout.order.empty())
    throw Error(fmt::format("{} has neither a cursor nor a key to read it by", spec.name.text()));
  if (shape.key.empty()) {
    layout.filter << " AND " << shape.cursor->name << " IS NOT NULL";
    if (!shape.cursor_is_unique) layout.hashed = shape.columns;
  }
  return layout;
}

}  // namespace

MatchingRows::MatchingRows(pg::Connection& connection, const TableSpec& spec, const std::string& condition)
    : shape_(describe_table(connection, spec)),
      reader_(connection, spec, shape_, page_size_, layout_for_matches(spec, shape_, condition)) {}

std::vector<Change> MatchingRows::next_page() {
  // A limit on the rows keeps the reader from reading ahead.
  const Page page = reader_.read(after_, {}, {}, PageSize::most_rows);
  has_more_ = page.more();
  if (page.size() > 0) after_ = page.position(page.size() - 1);
  std::vector<Change> changes;
  for (int row = 0; row < page.size(); ++row) {
    if (page.wanted(row)) changes.push_back(reader_.change_for(page, row));
  }
  return changes;
}

}  // namespace rowcall
