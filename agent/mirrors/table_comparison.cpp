#include "agent/mirrors/table_comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <future>
#include <map>
#include <set>

#include "core/event/key_text.hpp"
#include "cursor/lookup/rows.hpp"
#include "cursor/sql/row_sql.hpp"
#include "sinks/sql/rounding.hpp"
#include "sinks/sql/tied_table.hpp"

namespace rowcall {
namespace {

using pg::Sql;

constexpr std::size_t first_range = 2000;
constexpr std::size_t longest_range = 250'000;
constexpr std::size_t rows_per_bucket = 512;
constexpr std::size_t keys_per_look = 1000;

// For the columns in `key`: what decides their order. Servers name a database's locale in other columns from
// version to version.
constexpr pg::Literal key_order_sql = R"(
SELECT string_agg(concat_ws(' ', CASE WHEN t.typname IN ('int2', 'int4', 'int8') THEN 'integer'
                                      WHEN t.typname = 'varchar' THEN 'text' ELSE t.typname END,
  CASE WHEN c.collname = 'default' THEN concat_ws(' ', d ->> 'datcollate', d ->> 'daticulocale', d ->> 'datlocale')
       ELSE c.collname END), ', ' ORDER BY k.n),
  (SELECT relkind IN ('r', 'p') FROM pg_catalog.pg_class WHERE oid = min(a.attrelid))
FROM given CROSS JOIN pg_catalog.json_array_elements_text(given.key) WITH ORDINALITY k(name, n)
JOIN pg_catalog.pg_attribute a ON a.attrelid = given.oid AND a.attname = k.name
JOIN pg_catalog.pg_type t ON t.oid = a.atttypid LEFT JOIN pg_catalog.pg_collation c ON c.oid = a.attcollation,
  (SELECT to_json(db) FROM pg_catalog.pg_database db WHERE datname = current_database()) own(d))";

Sql order_sql(std::int64_t oid, const std::vector<std::string>& key) {
  return Sql("WITH given(oid, key) AS (SELECT ")
         << pg::number(oid) << "::oid, " << pg::Param{Json(Json::Array(key.begin(), key.end())).dump()}
         << "::json)" << key_order_sql;
}

// The target's key may have its operators in another schema than the source's, so its search path has to find
// them.
Sql target_bound_sql(const std::vector<Column>& key, pg::Literal operation,
                     const std::vector<std::string>& values) {
  Sql list;
  for (const std::string& value : values) next_item(list) << pg::Param{value};
  return Sql("(") << column_list(identifiers_of(key)) << ") " << operation << " (" << list << ")";
}

// The first column of each row, with the others joined.
std::set<std::pair<std::string_view, std::string>> as_set(const pg::Rows& rows, int columns) {
  std::set<std::pair<std::string_view, std::string>> set;
  for (int row = 0; row < rows.size(); ++row) {
    std::string rest;
    for (int column = 1; column < columns; ++column) rest.append(rows.view(row, column)).push_back(' ');
    set.emplace(rows.view(row, 0), std::move(rest));
  }
  return set;
}

// The first columns of the rows that the source alone has, and with `both_ways` of those that the target
// alone has.
std::vector<std::string> unmatched(const std::pair<pg::Rows, pg::Rows>& answers, int columns,
                                   bool both_ways) {
  const auto of_source = as_set(answers.first, columns);
  const auto of_target = as_set(answers.second, columns);
  std::set<std::string_view> firsts;
  for (const auto& row : of_source) {
    if (!of_target.contains(row)) firsts.insert(row.first);
  }
  for (const auto& row : of_target) {
    if (both_ways && !of_source.contains(row)) firsts.insert(row.first);
  }
  return {firsts.begin(), firsts.end()};
}

// A value that the mirror would refuse to round still has to be compared.
sql::MirrorTarget taking_any_value(sql::MirrorTarget target) {
  for (sql::TargetColumn& column : target.columns) column.rounding = {};
  return target;
}

sql::MirrorTarget without_rounding(sql::MirrorTarget target, const sql::MirrorTarget& source,
                                   const std::vector<std::string>& key) {
  for (sql::TargetColumn& column : target.columns) {
    const auto given = std::ranges::find(source.columns, column.name, &sql::TargetColumn::name);
    if (given == source.columns.end() || std::ranges::count(key, column.name.name()) > 0) continue;
    column.type = sql::type_without_rounding(given->type, column.type).value_or(column.type);
  }
  return target;
}

}  // namespace

TableComparison::TableComparison(pg::Connection& source, const TableSpec& table, pg::Connection& destination,
                                 const pg::QualifiedName& target, bool is_shared)
    : source_(source),
      table_(table),
      destination_(destination),
      shape_(describe_table(source, table)),
      key_(names_of(shape_.key)),
      target_(taking_any_value(sql::MirrorTarget::describe(destination, target))),
      unrounded_(without_rounding(target_, sql::MirrorTarget::describe(source, table.name), key_)),
      is_shared_(is_shared),
      range_size_(first_range, longest_range) {
  statements_.places_of_key(key_);
  for (const Column& column : shape_.columns) {
    const auto place = statements_.place_of(column.name.name());
    if (place &&
        (!target_.columns[*place].is_generated() || find_column(shape_.key, column.name.name()) != nullptr))
      columns_.push_back(column.name);
  }
  const auto [ours, theirs] = ask_both(order_sql(shape_.oid, key_), order_sql(target_.oid, key_));
  has_ranges_ = ours.view(0, 0) == theirs.view(0, 0);
  has_target_xmin_ = theirs.flag(0, 1);
}

std::pair<pg::Rows, pg::Rows> TableComparison::ask_both(const Sql& of_source, const Sql& of_target) {
  auto theirs = std::async(std::launch::async, [&] {
    return pg::read_all(destination_, {of_target},
                        {.access = pg::Access::read_filtered, .is_large = true})[0];
  });
  pg::Rows ours = pg::read_all(source_, {of_source}, {.access = access_for(table_), .is_large = true})[0];
  return {std::move(ours), theirs.get()};
}

// Nothing if the range goes on to the table's end.
std::optional<TableComparison::Values> TableComparison::end_of_range() {
  if (!has_ranges_) return std::nullopt;
  const Sql key = column_list(identifiers_of(shape_.key));
  Sql sql = Sql("SELECT ") << key << " FROM " << table_.name << " WHERE pg_catalog.num_nulls(" << key
                           << ") = 0";
  if (!after_.empty()) sql << " AND " << any_of_sql(compare_row_sql(shape_.key, ">", after_));
  const pg::Rows last = pg::read(
      source_, sql << " ORDER BY " << key << " OFFSET " << pg::number(range_size_.get() - 1) << " LIMIT 1",
      access_for(table_));
  if (last.empty()) return std::nullopt;
  Values end;
  for (int column = 0; column < std::ssize(key_); ++column) end.push_back(last.text(0, column));
  return end;
}

std::vector<RowDifference> TableComparison::next_range() {
  const std::optional<Values> end = end_of_range();
  Sql source_rows = Sql() << table_.name << " WHERE " << condition_sql(table_.where);
  Sql target_rows = Sql() << target_.name << " WHERE true";
  const auto bound = [&](pg::Literal operation, const Values& values) {
    source_rows << " AND " << any_of_sql(compare_row_sql(shape_.key, operation, values));
    target_rows << " AND " << target_bound_sql(shape_.key, operation, values);
  };
  if (!after_.empty()) bound(">", after_);
  if (end) bound("<=", *end);
  has_more_ = end.has_value();
  after_ = end.value_or(Values());
  return compare(suspects_in(source_rows, target_rows));
}

std::vector<std::string> TableComparison::suspects_in(const Sql& source_rows, const Sql& target_rows) {
  const std::size_t buckets =
      std::bit_ceil((has_ranges_ ? range_size_.get() : 4 * longest_range) / rows_per_bucket);
  const Sql bucket = Sql("\"rowcall hash\" & ") << pg::number(buckets - 1) << "::int8";
  // OFFSET keeps the server from hashing a row once for each use of its hash.
  const auto hashed = [&](const Sql& rows) {
    return Sql(" FROM (SELECT ") << column_list(identifiers_of(shape_.key)) << ", " << hash_sql(columns_)
                                 << " AS \"rowcall hash\" FROM " << rows << " OFFSET 0) h";
  };
  const auto sums_of = [&](const Sql& rows) {
    return Sql("SELECT ") << bucket << ", count(*), sum(\"rowcall hash\")" << hashed(rows) << " GROUP BY 1";
  };
  const auto began = Stopwatch::now();
  const auto sums = ask_both(sums_of(source_rows), sums_of(target_rows));
  range_size_.fit_time(Stopwatch::now() - began, [&](Stopwatch::duration) {
    return std::min(source_.database().timeout, destination_.database().timeout) / 10;
  });
  for (int row = 0; row < sums.first.size(); ++row) rows_ += sums.first.integer(row, 1);
  const std::vector<std::string> differing = unmatched(sums, 3, !is_shared_);
  if (differing.empty()) return {};

  const auto list_of = [&](const Sql& rows) {
    return Sql("SELECT ") << sql::object_sql("h", key_, key_) << ", \"rowcall hash\"" << hashed(rows)
                          << " WHERE (" << bucket << ") IN (SELECT unnest("
                          << pg::Param{fmt::format("{{{}}}", fmt::join(differing, ","))} << "::int8[]))";
  };
  return unmatched(ask_both(list_of(source_rows), list_of(target_rows)), 2, !is_shared_);
}

std::vector<RowDifference> TableComparison::compare(std::span<const std::string> keys) {
  std::vector<RowDifference> found;
  for (std::size_t first = 0; first < keys.size(); first += keys_per_look)
    compare_page(keys.subspan(first, std::min(keys_per_look, keys.size() - first)), found);
  return found;
}

// A value that does not fit the other side fails a whole statement, so the keys are halved until it is alone.
void TableComparison::compare_page(std::span<const std::string> keys, std::vector<RowDifference>& found) try {
  // Gives for each row its key as the target spells it, and of the target's row its version and whether it is
  // the same.
  const auto look_up = [&](const std::vector<sql::MirrorRow>& rows) {
    if (rows.empty()) return pg::Rows();
    Sql theirs, ours, unrounded;
    for (std::size_t at = 0; at < target_.columns.size(); ++at) {
      if (!rows[0].has_column[at]) continue;
      const sql::TargetColumn& column = unrounded_.columns[at];
      if (column.type != target_.columns[at].type) {
        unrounded << " AND t." << column.name << "::text::" << pg::Configured{column.type}
                  << " IS NOT DISTINCT FROM r." << column.name;
        continue;
      }
      next_item(theirs) << "t." << column.name;
      next_item(ours) << "r." << column.name;
    }
    const Sql from = Sql(" FROM ") << target_.name << " t WHERE " << statements_.same_key_sql(rows[0])
                                   << " LIMIT 1)";
    const Sql text = Sql("ROW(") << theirs << ")::text";
    return pg::read(
        destination_,
        Sql("SELECT ")
            << sql::object_sql("r", key_, key_) << ", (SELECT "
            << (has_target_xmin_ ? Sql("t.xmin::text") : text) << from << ", (SELECT " << text << " = ROW("
            << ours << ")::text COLLATE pg_catalog.\"C\"" << unrounded << from << " FROM "
            << sql::MirrorStatements(unrounded_).recordset(sql::addresses_of(rows), rows[0].has_column),
        pg::Access::read_filtered);
  };

  std::vector<FoundRow> present = find_rows(source_, table_, shape_, shape_.key, keys);
  std::vector<sql::MirrorRow> fitted;
  fitted.reserve(keys.size());
  for (const FoundRow& row : present) fitted.push_back(statements_.fit(row.row, key_, false, row.exact));
  const pg::Rows of_present = look_up(fitted);
  std::vector<RowDifference> page;
  std::set<std::string> present_keys;
  for (int at = 0; at < of_present.size(); ++at) {
    present_keys.insert({key_in_text(present[at].row, key_), key_in_text(of_present.view(at, 0), key_)});
    if (of_present.flag(at, 2)) continue;
    const Json row = Json::parse(present[at].row);
    Json::Object key;
    for (const std::string& name : key_) key.emplace_back(name, *row.find(name));
    page.push_back({Json(std::move(key)).dump(),
                    of_present.is_null(at, 1) ? RowDifference::Kind::missing : RowDifference::Kind::differs,
                    std::move(present[at].row), of_present.text(at, 1)});
  }

  std::vector<std::string> absent;
  fitted.clear();
  for (const std::string& key : keys) {
    if (is_shared_ || present_keys.contains(key_in_text(key, key_))) continue;
    absent.push_back(key);
    fitted.push_back(statements_.fit(key, key_, true));
  }
  const pg::Rows of_absent = look_up(fitted);
  for (int at = 0; at < of_absent.size(); ++at) {
    if (of_absent.flag(at, 2))
      page.push_back({absent[at], RowDifference::Kind::extra, "", of_absent.text(at, 1)});
  }
  std::ranges::move(page, std::back_inserter(found));
} catch (const Error& error) {
  const auto* failure = dynamic_cast<const pg::Failure*>(&error);
  if (failure != nullptr && !failure->blames_values()) throw;
  if (keys.size() == 1) return found.push_back({keys[0]});
  compare_page(keys.first(keys.size() / 2), found);
  compare_page(keys.subspan(keys.size() / 2), found);
}

}  // namespace rowcall
