#include "cursor/compare/untold_rows.hpp"

#include <fmt/format.h>

namespace rowcall {
namespace {

std::string constant_of(std::string_view value) {
  std::string text = "'";
  for (const char letter : value) text.append(letter == '\'' ? 2 : 1, letter);
  return text + '\'';
}

}  // namespace

void UntoldRows::add(const WatchedTable& table, std::int64_t rows, const CursorValue& from,
                     const CursorValue& upto, std::int64_t writer) {
  const std::string column = table.shape.cursor ? table.shape.cursor->name.quoted() : "";
  if (count == 0) *this = {0, column, from, upto, writer};
  count += rows;
  first_writer = std::min(first_writer, writer);
  if (cursor != column || !from || !upto) cursor.clear();
  if (cursor.empty()) return;
  const CursorOrder order = table.reader.rank(*table.shape.cursor, {lowest, highest, from, upto});
  if (order.below(from, lowest)) lowest = from;
  if (order.below(highest, upto)) highest = upto;
}

std::string UntoldRows::condition() const {
  std::vector<std::string> parts;
  if (!cursor.empty())
    parts.push_back(fmt::format("{} BETWEEN {} AND {}", cursor, constant_of(*lowest), constant_of(*highest)));
  if (first_writer != 0)
    parts.push_back(fmt::format("age(xmin) <= age('{}'::xid)", static_cast<std::uint32_t>(first_writer)));
  return parts.empty() ? "true" : fmt::format("{}", fmt::join(parts, " AND "));
}

}  // namespace rowcall
