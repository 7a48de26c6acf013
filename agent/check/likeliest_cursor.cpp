#include "agent/check/likeliest_cursor.hpp"

#include <algorithm>
#include <cctype>

#include "agent/check/catalog.hpp"

namespace rowcall {
namespace {

bool mentions(const std::string& text, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [&](auto part) { return text.find(part) != std::string::npos; });
}

// How likely this column is to rise with each new row; 0 if it is no candidate.
int fitness(pg::Connection& connection, const TableShape& shape, const Column& column) {
  const std::string& name = column.name.name();
  const std::string initial = catalog::default_of(connection, shape, column);
  const bool is_key = shape.key.size() == 1 && shape.key[0].name == column.name;
  if (column.kind == CursorKind::integer) {
    if (mentions(initial, {"nextval("})) return is_key ? 7 : 6;
    return is_key || name == "id" ? 3 : 0;
  }
  if (column.kind != CursorKind::timestamptz && column.kind != CursorKind::timestamp) return 0;
  const bool marks_creation = mentions(name, {"creat", "Creat", "insert"});
  const bool marks_change = mentions(name, {"updat", "Updat", "modif", "chang"});
  const bool is_clock = mentions(initial, {"now()", "CURRENT_TIMESTAMP", "_timestamp()", "LOCALTIMESTAMP"}) &&
                        !mentions(initial, {"interval"});
  if (marks_creation) return is_clock ? 5 : 2;
  if (marks_change) return 1;
  return is_clock ? 4 : 0;
}

}  // namespace

bool is_plain(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '_';
}

std::optional<pg::Identifier> likeliest_cursor(pg::Connection& connection, const TableShape& shape) {
  std::optional<pg::Identifier> best;
  int best_fitness = 0;
  for (const auto& column : shape.all_columns) {
    if (const int score = fitness(connection, shape, column); score > best_fitness) {
      best = column.name;
      best_fitness = score;
    }
  }
  return best;
}

}  // namespace rowcall
