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

bool is_data_exception(const pg::Failure& failure) {
  return failure.sqlstate().starts_with("22");
}

}  // namespace

RangeReader::RangeReader(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                         PageSize& page_size, Layout layout)
    : connection_(connection),
      spec_(spec),
      shape_(shape),
      page_size_(page_size),
      layout_(std::move(layout)),
      position_(layout_.order),
      position_columns_(columns_named(shape, layout_.order)) {
  for (const Column& column : shape.key) {
    const auto place = static_cast<int>(std::ranges::find(position_, column.name) - position_.begin());
    if (place == std::ssize(position_)) continue;
    key_places_.push_back(place);
    if (column.nullable) nullable_places_.push_back(place);
  }
  if (key_places_.size() != shape.key.size()) key_places_.clear();
  if (!layout_.hashed.empty()) {
    for (const char* name : {"rowcall hash", "rowcall nth"}) {
      position_.push_back(Identifier::from_catalog(name));
      position_columns_.push_back({.name = position_.back(),
                                   .type = {std::nullopt, Identifier::from_catalog("int8")},
                                   .kind = CursorKind::integer});
    }
  }
}

std::vector<std::string> RangeReader::raw_values(std::span<const std::string> values) const {
  std::vector<std::string> raw(values.begin(), values.end());
  if (shape_.has_unchecked_text) std::ranges::transform(values, raw.begin(), unescape_bytes);
  return raw;
}

Sql RangeReader::comparison(pg::Literal operation, std::span<const std::string> values) const {
  return any_of_sql(compare_row_sql(position_columns_, operation, raw_values(values)));
}

// An index scan stops at a bound on its first column only, so LIMIT does the rest of the work and
// upper_bound_sql() is applied afterwards. `where` is a column, not a filter, for the same reason.
Sql RangeReader::rows_sql(const Position& after, const Position& upto, std::size_t limit) const {
  std::vector<Sql> ranges = compare_row_sql(
      position_columns_, after.before ? pg::Literal(">=") : pg::Literal(">"), raw_values(after.values));
  if (ranges.empty()) ranges = {Sql("true")};
  Sql sql = Sql("SELECT ") << column_list(identifiers_of(shape_.columns)) << ", "
                           << condition_sql(spec_.where);
  if (!layout_.wanted.empty()) sql << " AND " << layout_.wanted;
  sql << " AS \"rowcall wanted\", " << (layout_.flag.empty() ? Sql("false") : layout_.flag)
      << " AS \"rowcall flag\"";
  if (layout_.with_xmin) sql << ", xmin AS \"rowcall xmin\"";
  if (!layout_.hashed.empty())
    sql << ", " << hash_sql(columns_named(shape_, layout_.hashed)) << " AS \"rowcall hash\"";
  sql << " FROM " << spec_.name << " WHERE ";
  if (!upto.values.empty())
    sql << comparison(upto.before ? pg::Literal("<") : pg::Literal("<="), std::span(upto.values).first(1))
        << " AND ";

  if (!layout_.hashed.empty()) {
    sql << (after.values.empty() ? Sql("true") : comparison(">=", std::span(after.values).first(1)));
    sql = Sql("SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY ")
          << position_[0] << ", \"rowcall hash\") AS \"rowcall nth\" FROM (" << sql
          << ") hashed) numbered WHERE ";
    ranges = {any_of_sql(ranges)};
  }
  const Sql first_rows = Sql(" ORDER BY ") << column_list(position_) << " LIMIT " << number(limit) << ")";
  // With OR between the ranges, every page would scan the rows that are tied with `after` from their start.
  Sql scans;
  for (const Sql& range : ranges)
    (scans.empty() ? scans : scans << " UNION ALL ") << "(" << sql << range << first_rows;
  return (ranges.size() == 1 ? scans : Sql("(") << scans << first_rows) << " s";
}

Sql RangeReader::upper_bound_sql(const Position& upto) const {
  if (upto.values.size() < 2) return {};
  return Sql(" WHERE (") << comparison("<=", upto.values) << ") IS NOT FALSE";
}

Sql RangeReader::fingerprint_sql(Detail detail) const {
  if (layout_.by_content) {
    return Sql("CASE WHEN \"rowcall wanted\" THEN ")
           << hash_sql(detail == Detail::position ? shape_.key : shape_.columns) << " ELSE ~"
           << hash_sql(shape_.key) << " END";
  }
  return position_hash_sql(position_);
}

Sql RangeReader::position_hash_sql(const std::vector<Identifier>& columns) const {
  if (columns.size() > 1 || (shape_.cursor ? *shape_.cursor : shape_.key[0]).kind != CursorKind::integer)
    return hash_sql(columns);
  return Sql("pg_catalog.hashint8extended(") << columns[0] << ", 0) # " << columns[0];
}

Sql RangeReader::is_not_among(const std::vector<std::string>& order, const Fingerprints& fingerprints) const {
  std::vector<Identifier> columns;
  std::ranges::transform(order, std::back_inserter(columns), Identifier::from_catalog);
  return Sql("(") << position_hash_sql(columns) << ") <> ALL (" << array_of(fingerprints) << "::int8[])";
}

// The size of a bytea is known without reading it, so a row that is far too large costs the server nothing.
// Such a row gives the least size of its JSON instead.
Sql RangeReader::json_sql() const {
  Sql json("pg_catalog.row_to_json(r.*)::text");
  Sql bytes;
  for (const Column& column : shape_.columns) {
    if (column.has_type("bytea")) bytes << " + coalesce(octet_length(s." << column.name << "), 0)";
  }
  if (bytes.empty()) return json;
  bytes = Sql("(0::int8") << bytes << ")";
  return Sql("CASE WHEN ") << bytes << " > " << number(largest_row) << " THEN (2 * " << bytes
                           << ")::text ELSE " << json << " END";
}

Sql RangeReader::page_sql(const Position& after, const Position& upto, const Fingerprints& known,
                          PageSize::Request size, Detail detail) const {
  Sql listed = Sql("(SELECT *, ") << fingerprint_sql(detail) << " AS \"rowcall fingerprint\"";
  // Keys may be equal although their texts differ, as 1.0 and 1.00 do.
  if (!layout_.is_unique)
    listed << ", rank() OVER (ORDER BY " << column_list(position_) << ") AS \"rowcall rank\"";
  listed << " FROM " << rows_sql(after, upto, size.rows) << upper_bound_sql(upto) << ") s";
  // OFFSET keeps the planner from rendering each row once for every use of its JSON.
  Sql rendered("(SELECT s.*, CASE WHEN \"rowcall wanted\"");
  if (!known.empty()) rendered << " AND \"rowcall fingerprint\" <> ALL (" << array_of(known) << "::int8[])";
  rendered << " THEN " << (detail == Detail::json ? json_sql() : Sql("'0'"))
           << " END AS \"rowcall json\" FROM " << listed << row_join_sql(shape_.columns) << " OFFSET 0) s";

  Sql sql = Sql("SELECT ") << column_list(position_)
                           << ", \"rowcall fingerprint\", CASE WHEN octet_length(\"rowcall json\") <= "
                           << number(size.bytes_per_row)
                           << " THEN \"rowcall json\" ELSE octet_length(\"rowcall json\")::text END";
  if (layout_.with_xmin || !layout_.flag.empty() || !layout_.is_unique) sql << ", \"rowcall flag\"";
  if (layout_.with_xmin) sql << ", \"rowcall xmin\"";
  if (!layout_.is_unique) sql << ", \"rowcall rank\"";
  return sql << " FROM " << rendered << " ORDER BY " << column_list(position_);
}

void RangeReader::set_up(pg::Transaction& transaction) const {
  // With stale statistics the planner would rather sort the whole backlog, once for every page.
  if (shape_.is_table()) transaction.query(Sql("SELECT pg_catalog.set_config('enable_sort', 'off', true)"));
  // The server would refuse a whole page for one byte that is not UTF-8, so change_for() checks each row
  // instead.
  if (shape_.has_unchecked_text) transaction.query(Sql("SET LOCAL client_encoding = 'SQL_ASCII'"));
}

Page RangeReader::page_of(const pg::Rows& rows, int size, bool more) const {
  return {rows, static_cast<int>(position_.size()), size, more, shape_.has_unchecked_text};
}

pg::Rows RangeReader::fetch(const Position& after, const Sql& statement) {
  try {
    pg::Transaction transaction(connection_, access_for(spec_));
    set_up(transaction);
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

// The server does not say which row has made a statement fail, so the pages are halved until it is alone.
Page RangeReader::read(const Position& after, const Position& upto, const Fingerprints& known,
                       std::optional<std::int64_t> most_wanted) {
  while (true) {
    PageSize::Request size = page_size_.next(known.size());
    if (most_wanted && spec_.where.empty()) size.rows = std::min(size.rows, known.size() + *most_wanted);
    if (suspects_ > 1) size.rows = std::min(size.rows, suspects_ / 2);
    std::optional<Page> page;
    if (suspects_ == 1) {
      page = read_suspect(after, upto, known);
    } else {
      try {
        page = read_many(after, upto, known, most_wanted, size);
      } catch (const pg::Failure& failure) {
        if (!may_come_from_a_value(failure)) throw;
        // This fails too if the cause is in the positions or in `where`, and then no row can be passed over.
        suspects_ = std::max(1, fetch(after, page_sql(after, upto, known, size, Detail::position)).size());
      }
    }
    if (!page) continue;
    suspects_ -= page->more() ? std::min<std::size_t>(suspects_, page->size()) : suspects_;
    return std::move(*page);
  }
}

// Gives nothing if the first row is larger than its share of the page, which PageSize then knows.
std::optional<Page> RangeReader::read_many(const Position& after, const Position& upto,
                                           const Fingerprints& known, std::optional<std::int64_t> most_wanted,
                                           PageSize::Request size) {
  const int limit = static_cast<int>(size.rows);
  // One row more shows a repeated key even where the page ends.
  if (!layout_.is_unique) ++size.rows;
  const pg::Rows rows = fetch(after, page_sql(after, upto, known, size, Detail::json));
  const Page all = page_of(rows, std::min(rows.size(), limit), false);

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
    if (used == 0) return std::nullopt;
  } else {
    page_size_.after_whole_page(largest);
  }
  const bool more =
      used < rows.size() || (used == static_cast<int>(size.rows) && all.position(used - 1) != upto);
  return page_of(rows, used, more);
}

// Reads the next row alone, with as much detail as the server can give. Gives nothing if the row has changed
// meanwhile, since the failure may then have been another row's.
std::optional<Page> RangeReader::read_suspect(const Position& after, const Position& upto,
                                              const Fingerprints& known) {
  const auto read_one = [&](Detail detail) {
    const pg::Rows rows = fetch(after, page_sql(after, upto, known, {1, largest_row}, detail));
    return page_of(rows, rows.size(), !rows.empty() && page_of(rows, 1, false).position(0) != upto);
  };
  const auto read_without_json = [&] {
    try {
      return read_one(Detail::fingerprint);
    } catch (const pg::Failure& failure) {
      if (!may_come_from_a_value(failure)) throw;
      return read_one(Detail::position);
    }
  };
  // This shows whether the row after it has the same key.
  if (!layout_.is_unique) fetch(after, page_sql(after, upto, known, {2, largest_row}, Detail::position));

  const Page before = read_without_json();
  try {
    return read_one(Detail::json);
  } catch (const pg::Failure& failure) {
    if (!may_come_from_a_value(failure)) throw;
    Page page = read_without_json();
    if (page.fingerprints() != before.fingerprints()) return std::nullopt;
    page.set_refusal(failure.what());
    return page;
  }
}

template <typename Range>
std::vector<Range> RangeReader::differing(std::vector<Range> ranges) {
  std::optional<pg::Transaction> transaction;
  std::erase_if(ranges, [&](const Range& range) {
    if (!transaction) set_up(transaction.emplace(connection_, access_for(spec_)));
    try {
      const auto rows = transaction->query(Sql("SELECT count(*), sum(")
                                           << fingerprint_sql(Detail::fingerprint) << ") FROM "
                                           << rows_sql(range.after, range.upto, range.digest.count + 1)
                                           << upper_bound_sql(range.upto));
      return range.digest == Digest{rows.integer(0, 0), wrapped_sum(rows.view(0, 1))};
    } catch (const pg::Failure& failure) {
      // The range holds a row that the server cannot hash, which read() can pass over.
      if (!may_come_from_a_value(failure)) throw;
      transaction.reset();
      return false;
    }
  });
  if (transaction) transaction->commit();
  return ranges;
}
template std::vector<Span> RangeReader::differing(std::vector<Span>);
template std::vector<Bucket> RangeReader::differing(std::vector<Bucket>);

// IN is planned faster than OR, but it takes its operator from the search path.
Sql RangeReader::at_positions_sql(std::span<const std::string> positions) const {
  const bool is_built_in = std::ranges::all_of(position_columns_, &Column::has_built_in_operators);
  Sql list;
  std::vector<Sql> matches;
  for (const std::string& position : positions) {
    Sql row;
    for (std::size_t place = 0; std::string & value : raw_values(Position::decode(position).values)) {
      const Column& column = position_columns_.at(place++);
      const Sql parameter = Sql() << Param{std::move(value)};
      if (is_built_in) {
        next_item(row) << typed_sql(column, parameter);
      } else {
        (row.empty() ? row : row << " AND ") << same_key_sql(column, parameter);
      }
    }
    if (is_built_in) {
      next_item(list) << "(" << row << ")";
    } else {
      matches.push_back(std::move(row));
    }
  }
  if (list.empty()) return any_of_sql(matches);
  Sql columns;
  for (const Column& column : position_columns_)
    next_item(columns) << typed_sql(column, Sql() << column.name);
  return Sql("(") << columns << ") IN (" << list << ")";
}

pg::Rows RangeReader::select_positions(const Sql& condition, bool only_try) {
  pg::Transaction transaction(connection_, access_for(spec_));
  set_up(transaction);
  Sql sql = Sql("SELECT ") << column_list(position_) << " FROM " << spec_.name << " WHERE " << condition;
  auto rows = transaction.query(only_try ? sql << " LIMIT 0" : sql);
  transaction.commit();
  return rows;
}

std::set<std::string> RangeReader::existing(const std::vector<std::string>& positions) {
  pg::Rows rows;
  try {
    rows = select_positions(at_positions_sql(positions), false);
  } catch (const pg::Failure& failure) {
    if (!is_data_exception(failure)) throw;
    // A key from before its column changed type may be no value of the new type, and then no row has it.
    // The first statement fails if the fault is the table's own.
    select_positions(Sql("true"), true);
    std::vector<std::string> valid;
    for (const std::string& position : positions) {
      try {
        select_positions(at_positions_sql({&position, 1}), true);
        valid.push_back(position);
      } catch (const pg::Failure& refusal) {
        if (!is_data_exception(refusal)) throw;
      }
    }
    rows = select_positions(at_positions_sql(valid), false);
  }
  const Page page = page_of(rows, rows.size(), false);
  std::set<std::string> found;
  for (int row = 0; row < page.size(); ++row) found.insert(page.position(row).encode());
  return found;
}

BadKey RangeReader::null_key(const Identifier& column) const {
  return BadKey(
      fmt::format("a row of {} has NULL in its key column \"{}\"", spec_.name.text(), column.name()),
      "give that row a value, or choose a `key` that is never NULL");
}

// A comparison with NULL is never true, so such a row would hide just past the end of the last page.
void RangeReader::refuse_null_keys(pg::Transaction& transaction, const Position& after) const {
  for (const int place : nullable_places_) {
    if (place >= std::ssize(after.values) || position_[place] == spec_.cursor) continue;
    Sql sql = Sql("SELECT FROM ") << spec_.name << " WHERE " << position_[place] << " IS NULL";
    if (place > 0) sql << " AND " << comparison("=", std::span(after.values).first(place));
    if (!transaction.query(sql << " LIMIT 1").empty()) throw null_key(position_[place]);
  }
}

void RangeReader::refuse_bad_keys(const pg::Rows& rows) const {
  if (layout_.is_unique && nullable_places_.empty()) return;
  const int rank_column =
      static_cast<int>(position_.size()) + Page::xmin_column + (layout_.with_xmin ? 1 : 0);
  for (int row = 0; row < rows.size(); ++row) {
    for (const int place : nullable_places_) {
      if (rows.is_null(row, place)) throw null_key(position_[place]);
    }
    if (!layout_.is_unique && rows.integer(row, rank_column) != row + 1) {
      throw BadKey(fmt::format("two rows of {} have the same key, where \"{}\" is {}", spec_.name.text(),
                               position_[0].name(), show_bytes(rows.view(row, 0))),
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
  std::string problem;
  if (!page.refusal().empty()) {
    problem = "a value that the server cannot send: " + page.refusal();
  } else if (change.row.empty()) {
    problem =
        format_size(static_cast<std::int64_t>(page.json_size(row))) + " of JSON, and the limit is 64 MiB";
  } else if (is_too_deep(change.row)) {
    problem = fmt::format("JSON that is nested more than {} deep", Json::max_depth);
  } else if (shape_.has_unchecked_text && !is_valid_utf8(change.row)) {
    problem = "text that is not UTF-8";
  } else {
    return change;
  }
  Json::Object name;
  for (int place = 0; place < std::ssize(layout_.order); ++place) {
    const Column& column = position_columns_[place];
    const std::string_view value = page.value(row, place);
    name.emplace_back(column.name.name(),
                      column.kind == CursorKind::integer ? Json::number(value) : Json(show_bytes(value)));
  }
  change.row = Json(std::move(name)).dump();
  change.plain_key = show_bytes(change.plain_key);
  change.fault = fmt::format("the row {} of {} has {}", change.row, spec_.name.text(), problem);
  return change;
}

std::string RangeReader::key_of(const Page& page, int row) const {
  Position key;
  for (const int place : key_places_) key.values.push_back(page.position_value(row, place));
  return key.encode();
}

}  // namespace rowcall
