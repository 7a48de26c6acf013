#include "agent/check/likeliest_cursor.hpp"

#include <algorithm>
#include <tuple>

#include "agent/check/catalog.hpp"
#include "agent/check/column_source.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

// From the worst candidate to the best. The database fills those from `clock` on.
enum class Fitness {
  none,
  change_time,
  creation_time,
  integer_key,
  clock,
  creation_clock,
  sequence,
  sequence_key,
};

bool mentions(const std::string& text, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [&](auto part) { return text.find(part) != std::string::npos; });
}

bool is_named_for_changes(const std::string& name) {
  return mentions(name, {"updat", "Updat", "modif", "Modif", "chang"});
}

// As `updated_at` or `lastModified` is, and `password_changed_at` is not.
bool is_change_time_of_row(const std::string& name) {
  std::string rest = folded(name);
  std::erase(rest, '_');
  const auto take = [&](std::initializer_list<std::string_view> words) {
    bool has_any = false;
    for (const std::string_view word : words) {
      const std::size_t at = rest.find(word);
      if (at != std::string::npos) rest.erase(at, word.size());
      has_any |= at != std::string::npos;
    }
    return has_any;
  };
  const bool names_change = take(
      {"updated", "update", "modified", "modification", "modify", "changed", "change", "edited", "write"});
  take({"last", "timestamp", "time", "date", "record", "row", "sys", "utc", "gmt", "at", "on", "ts", "dt"});
  return names_change && rest.empty();
}

bool counts_down(pg::Connection& connection, TableSpec spec, const Column& column) {
  spec.cursor = column.name;
  const auto sequence = describe_table(connection, spec).sequence;
  return sequence && catalog::sequence(connection, *sequence).increment < 0;
}

Fitness fitness(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                const Column& column) {
  using Kind = ColumnSource::Kind;
  const std::string& name = column.name.name();
  if (column.kind == CursorKind::integer) {
    const bool is_key = shape.key.size() == 1 && shape.key[0].name == column.name;
    if (source_of(connection, shape, column).kind != Kind::sequence)
      return is_key || name == "id" ? Fitness::integer_key : Fitness::none;
    if (counts_down(connection, spec, column)) return Fitness::none;
    return is_key ? Fitness::sequence_key : Fitness::sequence;
  }
  if (column.kind != CursorKind::timestamptz && column.kind != CursorKind::timestamp) return Fitness::none;
  const Kind source = source_of(connection, shape, column).kind;
  if (mentions(name, {"creat", "Creat", "insert"}))
    return source == Kind::clock || source == Kind::trigger ? Fitness::creation_clock
                                                            : Fitness::creation_time;
  if (is_named_for_changes(name)) {
    // Such a column is often NULL until the first edit, which an empty table cannot show.
    return column.nullable && source == Kind::application ? Fitness::none : Fitness::change_time;
  }
  return source == Kind::clock ? Fitness::clock : Fitness::none;
}

}  // namespace

std::optional<LikeliestCursor> likeliest_cursor(pg::Connection& connection, const TableSpec& spec,
                                                const TableShape& shape) {
  std::optional<LikeliestCursor> best;
  Fitness best_fitness = Fitness::none;
  for (const auto& column : spec.columns.empty() ? shape.all_columns : shape.columns) {
    const Fitness score = fitness(connection, spec, shape, column);
    if (score <= best_fitness) continue;
    if (column.nullable && catalog::is_null_in_new_rows(connection, spec, shape, column)) continue;
    best = {column, score < Fitness::clock};
    best_fitness = score;
  }
  return best;
}

std::optional<LikeliestCursor> likeliest_change_time(pg::Connection& connection, const TableSpec& spec,
                                                     const TableShape& shape) {
  std::optional<LikeliestCursor> best;
  std::tuple<bool, bool, bool> best_rank;
  for (const auto& column : shape.columns) {
    if (column.kind != CursorKind::timestamptz && column.kind != CursorKind::timestamp) continue;
    const bool is_about_row = is_change_time_of_row(column.name.name());
    if (!is_about_row && !is_named_for_changes(column.name.name())) continue;
    const bool is_filled = source_of(connection, shape, column).kind != ColumnSource::Kind::application;
    if (!is_about_row && !is_filled) continue;
    const bool is_sure =
        is_filled || (!column.nullable && catalog::has_index_on(connection, spec, shape, {column}));
    const std::tuple rank(is_about_row, is_sure, is_filled);
    if (best && rank <= best_rank) continue;
    best = {column, !is_sure};
    best_rank = rank;
  }
  return best;
}

std::vector<pg::Identifier> likeliest_key(pg::Connection& connection, const TableShape& shape,
                                          bool is_lost_without) {
  // No index of a parent covers its children's rows.
  if (!shape.key.empty() || (shape.has_children && shape.relkind != 'p')) return {};
  const auto indexes = catalog::unique_indexes(connection, shape);
  const auto is_never_null = [&](const std::vector<pg::Identifier>& names) {
    return std::ranges::none_of(shape.all_columns, [&](const Column& column) {
      return column.nullable && std::ranges::count(names, column.name) > 0;
    });
  };
  const auto found = std::ranges::find_if(indexes, is_never_null);
  if (found != indexes.end()) return *found;
  return is_lost_without && !indexes.empty() ? indexes[0] : std::vector<pg::Identifier>();
}

}  // namespace rowcall
