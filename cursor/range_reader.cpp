#include "cursor/range_reader.hpp"

#include <fmt/core.h>

#include "core/settings/units.hpp"
#include "cursor/row_sql.hpp"

namespace rowcall {
namespace {

using pg::Identifier;
using pg::Param;
using pg::Sql;

Param number(std::size_t value) {
  return {std::to_string(value)};
}

Param array_of(const Fingerprints& fingerprints) {
  std::string text;
  for (const Fingerprint fingerprint : fingerprints)
    text.append(text.empty() ? "" : ",").append(std::to_string(fingerprint));
  return {"{" + text + "}"};
}

// The server's sum is exact, and ours wraps around.
std::uint64_t wrapped_sum(std::string_view digits) {
  const bool negative = digits.starts_with('-');
  std::uint64_t sum = 0;
  for (const char digit : digits.substr(negative ? 1 : 0))
    sum = sum * 10 + static_cast<unsigned>(digit - '0');
  return negative ? 0 - sum : sum;
}

// Nothing could parse such a row, so it must fail alone before anything tries.
bool is_too_deep(std::string_view json) {
  if (std::ssize(json) <= std::ptrdiff_t{2} * Json::max_depth) return false;
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < json.size() && depth <= Json::max_depth; ++at) {
    const char c = json[at];
    if (c == '\\') ++at;
    if (c == '"') quoted = !quoted;
    if (!quoted) depth += int(c == '[' || c == '{') - int(c == ']' || c == '}');
  }
  return depth > Json::max_depth;
}

}  // namespace

RangeReader::RangeReader(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                         PageSize& page_size, Layout layout)
    : connection_(connection),
      spec_(spec),
      shape_(shape),
      page_size_(page_size),
      layout_(std::move(layout)),
      position_(layout_.order) {
  for (const Column& column : shape.key) {
    const auto place = static_cast<int>(std::ranges::find(position_, column.name) - position_.begin());
    if (place == std::ssize(position_)) continue;
    key_places_.push_back(place);
    if (column.nullable) nullable_places_.push_back(place);
  }
  if (key_places_.size() != shape.key.size()) key_places_.clear();
  if (!layout_.hashed.empty()) {
    position_.push_back(Identifier::from_catalog("rowcall hash"));
    position_.push_back(Identifier::from_catalog("rowcall nth"));
  }
}

// Left to itself, the server could not find the operators of a composite type or of a domain over an enum.
Sql RangeReader::typed(std::size_t place, Sql value) const {
  const Column* column = find_column(shape_.columns, position_[place].name());
  if (column != nullptr && !column->kind) value << "::" << column->type;
  return value;
}

Sql RangeReader::columns_sql(std::size_t count) const {
  Sql list;
  for (std::size_t place = 0; place < count; ++place)
    next_item(list) << typed(place, Sql() << position_[place]);
  return Sql("(") << list << ")";
}

Sql RangeReader::values_sql(std::span<const std::string> values) const {
  Sql list;
  for (std::size_t place = 0; place < values.size(); ++place)
    next_item(list) << typed(place, Sql() << Param{values[place]});
  return Sql("(") << list << ")";
}

Sql RangeReader::comparison(pg::Literal operation, std::span<const std::string> values) const {
  return columns_sql(values.size()) << operation << values_sql(values);
}

// An index scan stops at a bound on its first column only, so LIMIT does the rest of the work and
// upper_bound_sql() is applied afterwards. `where` is a column, not a filter, for the same reason.
Sql RangeReader::rows_sql(const Position& after, const Position& upto, std::size_t limit) const {
  const Sql lower = after.values.empty() ? Sql("true")
                    : after.before       ? comparison(" >= ", after.values)
                                         : comparison(" > ", after.values);
  Sql sql = Sql("SELECT ") << column_list(identifiers_of(shape_.columns)) << ", "
                           << condition_sql(spec_.where);
  if (!layout_.wanted.empty()) sql << " AND " << layout_.wanted;
  sql << " AS \"rowcall wanted\", " << (layout_.flag.empty() ? Sql("false") : layout_.flag)
      << " AS \"rowcall flag\"";
  if (layout_.with_xmin) sql << ", xmin AS \"rowcall xmin\"";
  if (!layout_.hashed.empty()) sql << ", " << hash_sql(layout_.hashed) << " AS \"rowcall hash\"";
  sql << " FROM " << spec_.name << " WHERE ";
  if (!upto.values.empty())
    sql << comparison(upto.before ? pg::Literal(" < ") : pg::Literal(" <= "), std::span(upto.values).first(1))
        << " AND ";

  if (!layout_.hashed.empty()) {
    sql << (after.values.empty() ? Sql("true") : comparison(" >= ", std::span(after.values).first(1)));
    sql = Sql("SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY ")
          << position_[0] << ", \"rowcall hash\") AS \"rowcall nth\" FROM (" << sql
          << ") hashed) numbered WHERE ";
  }
  return Sql("(") << sql << lower << " ORDER BY " << column_list(position_) << " LIMIT " << number(limit)
                  << ") s";
}

Sql RangeReader::upper_bound_sql(const Position& upto) const {
  if (upto.values.size() < 2) return {};
  return Sql(" WHERE (") << comparison(" <= ", upto.values) << ") IS NOT FALSE";
}

Sql RangeReader::fingerprint_sql() const {
  if (layout_.by_content) {
    return Sql("CASE WHEN \"rowcall wanted\" THEN ") << hash_sql(identifiers_of(shape_.columns)) << " ELSE ~"
                                                     << hash_sql(identifiers_of(shape_.key)) << " END";
  }
  return position_hash_sql(position_);
}

Sql RangeReader::position_hash_sql(const std::vector<Identifier>& columns) const {
  if (columns.size() > 1 || shape_.cursor->kind != CursorKind::integer) return hash_sql(columns);
  return Sql("pg_catalog.hashint8extended(") << columns[0] << ", 0) # " << columns[0];
}

Sql RangeReader::is_not_among(const std::vector<std::string>& order, const Fingerprints& fingerprints) const {
  std::vector<Identifier> columns;
  std::ranges::transform(order, std::back_inserter(columns), Identifier::from_catalog);
  return Sql("(") << position_hash_sql(columns) << ") <> ALL (" << array_of(fingerprints) << "::int8[])";
}

Sql RangeReader::page_sql(const Position& after, const Position& upto, const Fingerprints& known,
                          PageSize::Request size) const {
  Sql listed = Sql("(SELECT *, ") << fingerprint_sql() << " AS \"rowcall fingerprint\" FROM "
                                  << rows_sql(after, upto, size.rows) << upper_bound_sql(upto) << ") s";
  // OFFSET keeps the planner from rendering each row once for every use of its JSON.
  Sql rendered("(SELECT s.*, CASE WHEN \"rowcall wanted\"");
  if (!known.empty()) rendered << " AND \"rowcall fingerprint\" <> ALL (" << array_of(known) << "::int8[])";
  rendered << " THEN pg_catalog.row_to_json(r.*)::text END AS \"rowcall json\" FROM " << listed
           << row_join_sql(shape_.columns) << " OFFSET 0) s";

  Sql sql = Sql("SELECT ") << column_list(position_)
                           << ", \"rowcall fingerprint\", CASE WHEN octet_length(\"rowcall json\") <= "
                           << number(size.bytes_per_row)
                           << " THEN \"rowcall json\" ELSE octet_length(\"rowcall json\")::text END";
  if (layout_.with_xmin || !layout_.flag.empty()) sql << ", \"rowcall flag\"";
  if (layout_.with_xmin) sql << ", \"rowcall xmin\"";
  return sql << " FROM " << rendered << " ORDER BY " << column_list(position_);
}

// With stale statistics the planner would rather sort the whole backlog, once for every page.
void RangeReader::prefer_indexes(pg::Transaction& transaction) const {
  if (shape_.is_stored()) transaction.query(Sql("SELECT pg_catalog.set_config('enable_sort', 'off', true)"));
}

pg::Rows RangeReader::fetch(const Position& after, const Sql& statement) {
  try {
    pg::Transaction transaction(connection_, access_for(spec_));
    prefer_indexes(transaction);
    refuse_null_keys(transaction, after);
    auto rows = transaction.query(statement);
    transaction.commit();
    refuse_bad_keys(rows);
    return rows;
  } catch (const pg::Failure& failure) {
    if (failure.kind() == pg::Failure::Kind::timeout) page_size_.after_timeout();
    throw;
  }
}

Page RangeReader::read(const Position& after, const Position& upto, const Fingerprints& known,
                       std::optional<std::int64_t> most_wanted) {
  const int width = static_cast<int>(position_.size());
  while (true) {
    PageSize::Request size = page_size_.next(known.size());
    if (most_wanted && spec_.where.empty()) size.rows = std::min(size.rows, known.size() + *most_wanted);
    const int limit = static_cast<int>(size.rows);
    // One row more shows a repeated key even where the page ends.
    if (!layout_.is_unique) ++size.rows;
    const pg::Rows rows = fetch(after, page_sql(after, upto, known, size));
    const Page all(rows, width, std::min(rows.size(), limit), false);

    const auto sendable_size = [&](int row) {
      return all.json_size(row) > largest_row ? 0 : all.json_size(row);
    };
    int used = 0;
    std::int64_t wanted = 0;
    std::size_t largest = 0;
    for (; used < all.size() && wanted != most_wanted; ++used) {
      if (!all.wanted(used)) continue;
      if (all.json(used).empty() && sendable_size(used) != 0) break;
      largest = std::max(largest, all.json_size(used));
      ++wanted;
    }
    if (used < all.size() && wanted != most_wanted) {
      std::vector<std::size_t> sizes;
      for (int row = used; row < all.size(); ++row) sizes.push_back(sendable_size(row));
      page_size_.after_cut_page(sizes);
      if (used == 0) continue;
    } else {
      page_size_.after_whole_page(largest);
    }
    const bool more =
        used < rows.size() || (used == static_cast<int>(size.rows) && all.position(used - 1) != upto);
    return {rows, width, used, more};
  }
}

template <typename Range>
std::vector<Range> RangeReader::differing(std::vector<Range> ranges) {
  if (ranges.empty()) return ranges;
  pg::Transaction transaction(connection_, access_for(spec_));
  prefer_indexes(transaction);
  std::erase_if(ranges, [&](const Range& range) {
    const auto rows = transaction.query(Sql("SELECT count(*), sum(")
                                        << fingerprint_sql() << ") FROM "
                                        << rows_sql(range.after, range.upto, range.digest.count + 1)
                                        << upper_bound_sql(range.upto));
    return range.digest == Digest{rows.integer(0, 0), wrapped_sum(rows.view(0, 1))};
  });
  transaction.commit();
  return ranges;
}
template std::vector<Span> RangeReader::differing(std::vector<Span>);
template std::vector<Bucket> RangeReader::differing(std::vector<Bucket>);

std::set<std::string> RangeReader::existing(const std::vector<std::string>& positions) {
  Sql list;
  for (const std::string& position : positions)
    next_item(list) << values_sql(Position::decode(position).values);
  const auto rows = pg::read(connection_,
                             Sql("SELECT ") << column_list(position_) << " FROM " << spec_.name << " WHERE "
                                            << columns_sql(position_.size()) << " IN (" << list << ")",
                             access_for(spec_));
  const Page page(rows, static_cast<int>(position_.size()), rows.size(), false);
  std::set<std::string> found;
  for (int row = 0; row < page.size(); ++row) found.insert(page.position(row).encode());
  return found;
}

Error RangeReader::null_key(const Identifier& column) const {
  return Error(fmt::format("a row of {} has NULL in its key column \"{}\"", spec_.name.text(), column.name()),
               "give that row a value, or choose a `key` that is never NULL");
}

// A comparison with NULL is never true, so such a row would hide just past the end of the last page.
void RangeReader::refuse_null_keys(pg::Transaction& transaction, const Position& after) const {
  for (const int place : nullable_places_) {
    if (place >= std::ssize(after.values) || position_[place] == spec_.cursor) continue;
    Sql sql = Sql("SELECT FROM ") << spec_.name << " WHERE " << position_[place] << " IS NULL";
    if (place > 0) sql << " AND " << comparison(" = ", std::span(after.values).first(place));
    if (!transaction.query(sql << " LIMIT 1").empty()) throw null_key(position_[place]);
  }
}

void RangeReader::refuse_bad_keys(const pg::Rows& rows) const {
  if (layout_.is_unique && nullable_places_.empty()) return;
  const Page page(rows, static_cast<int>(position_.size()), rows.size(), false);
  for (int row = 0; row < rows.size(); ++row) {
    for (const int place : nullable_places_) {
      if (rows.is_null(row, place)) throw null_key(position_[place]);
    }
    if (!layout_.is_unique && row > 0 && page.position(row) == page.position(row - 1)) {
      throw Error(fmt::format("two rows of {} have the same key, where \"{}\" is {}", spec_.name.text(),
                              position_[0].name(), page.value(row, 0)),
                  "choose a `key` that is different in every row");
    }
  }
}

Change RangeReader::change_for(const Page& page, int row) const {
  Change change{.row = on_one_line(page.json(row)), .xmin = layout_.with_xmin ? page.xmin(row) : 0};
  if (!page.wanted(row)) return change;
  if (key_places_.size() == 1 &&
      (shape_.key[0].kind == CursorKind::integer || shape_.key[0].kind == CursorKind::text)) {
    change.plain_key = page.value(row, key_places_[0]);
  }
  const bool too_large = change.row.empty();
  if (too_large || is_too_deep(change.row)) {
    Json::Object name;
    for (int place = 0; const Identifier& column : layout_.order) {
      const std::string_view value = page.value(row, place++);
      const bool is_integer = find_column(shape_.columns, column.name())->kind == CursorKind::integer;
      name.emplace_back(column.name(), is_integer ? Json::number(value) : Json(std::string(value)));
    }
    change.row = Json(std::move(name)).dump();
    const std::string excess = too_large
                                   ? format_size(static_cast<std::int64_t>(page.json_size(row))) +
                                         " of JSON, and the limit is 64 MiB"
                                   : fmt::format("JSON that is nested more than {} deep", Json::max_depth);
    change.fault = fmt::format("the row {} of {} has {}", change.row, spec_.name.text(), excess);
  }
  return change;
}

std::string RangeReader::key_of(const Page& page, int row) const {
  Position key;
  for (const int place : key_places_) key.values.emplace_back(page.value(row, place));
  return key.encode();
}

}  // namespace rowcall
