#include "cursor/range_reader.hpp"

#include <fmt/core.h>

#include "core/settings/units.hpp"
#include "cursor/row_sql.hpp"

namespace rowcall {
namespace {

using pg::Identifier;
using pg::Param;
using pg::Sql;

// Packing makes a statement longer to plan, which a poll that finds a few rows should not pay for.
constexpr std::size_t rows_before_packing = 64;
// The limit on a row's size is one on its JSON, so a row that may be near it is not packed.
constexpr std::size_t largest_packed_row = std::size_t{1} << 20;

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
      position_columns_(columns_named(shape, layout_.order)),
      packed_row_(shape.columns),
      may_pack_(packed_row_.saves_work() && !shape.has_unchecked_text),
      stretch_size_(connection.database().timeout) {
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
  if (!layout_.filter.empty()) sql << layout_.filter << " AND ";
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
Sql RangeReader::content_sql(std::size_t most_bytes) const {
  Sql json("pg_catalog.row_to_json(r.*)::text");
  if (may_pack_ && wanted_rows_ >= rows_before_packing && most_bytes <= largest_packed_row) {
    // A column may have got another type since the table was described.
    json = Sql("CASE WHEN (SELECT ") << catalog_version_sql(Sql("pg_catalog.to_regclass(")
                                                            << Param{spec_.name.quoted()} << ")")
                                     << " = " << Param{shape_.catalog_version} << ") THEN "
                                     << packed_row_.sql() << " ELSE " << json << " END";
  }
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
  // OFFSET keeps the planner from rendering each row once for every use of its JSON. Without the ORDER BY
  // before it, the planner would forget that the rows are in order, and sort them.
  Sql rendered("(SELECT s.*, CASE WHEN \"rowcall wanted\"");
  if (!known.empty()) rendered << " AND \"rowcall fingerprint\" <> ALL (" << array_of(known) << "::int8[])";
  rendered << " THEN " << (detail == Detail::json ? content_sql(size.bytes_per_row) : Sql("'0'"))
           << " END AS \"rowcall json\" FROM " << listed << row_join_sql(shape_.columns) << " ORDER BY "
           << column_list(position_) << " OFFSET 0) s";

  Sql sql = Sql("SELECT ") << column_list(position_)
                           << ", \"rowcall fingerprint\", CASE WHEN octet_length(\"rowcall json\") <= "
                           << number(size.bytes_per_row)
                           << " THEN \"rowcall json\" ELSE octet_length(\"rowcall json\")::text END";
  if (layout_.with_xmin || !layout_.flag.empty() || !layout_.is_unique) sql << ", \"rowcall flag\"";
  if (layout_.with_xmin) sql << ", \"rowcall xmin\"";
  if (!layout_.is_unique) sql << ", \"rowcall rank\"";
  return sql << " FROM " << rendered << " ORDER BY " << column_list(position_);
}

pg::ReadOptions RangeReader::read_options(bool is_large) const {
  pg::ReadOptions options{.access = access_for(spec_), .is_large = is_large};
  // With stale statistics the planner would rather sort the whole backlog, once for every page.
  if (shape_.is_table() && layout_.filter.empty())
    options.settings << ", pg_catalog.set_config('enable_sort', 'off', true)";
  // The server would refuse a whole page for one byte that is not UTF-8, so change_for() checks each row
  // instead.
  if (shape_.has_unchecked_text)
    options.settings << ", pg_catalog.set_config('client_encoding', 'SQL_ASCII', true)";
  return options;
}

Page RangeReader::page_of(const pg::Rows& rows, int size, bool more) const {
  return {rows, static_cast<int>(position_.size()), size, more, shape_.has_unchecked_text};
}

pg::Rows RangeReader::fetch(const Position& after, const Sql& statement) {
  try {
    const auto answers = pg::read_all(connection_, with_null_checks(after, statement), read_options(true));
    for (std::size_t check = 0; const int place : hidden_null_places(after)) {
      if (!answers[check++].empty()) throw null_key(position_[place]);
    }
    refuse_bad_keys(answers.back());
    return answers.back();
  } catch (const pg::Failure& failure) {
    if (failure.kind() == pg::Failure::Kind::timeout) page_size_.after_timeout();
    throw;
  }
}

void RangeReader::fetch_ahead(Stretch::Range range, StretchSize::Request size) {
  const std::size_t extra_rows = layout_.is_unique ? 0 : 1;
  auto statements =
      with_null_checks(range.after, page_sql(range.after, range.upto, range.known,
                                             {size.rows + extra_rows, size.bytes_per_row}, Detail::json));
  coming_.emplace(connection_, std::move(range), std::move(statements), read_options(true), size, extra_rows);
}

void RangeReader::expect(const Position& after, const Position& upto, const Fingerprints& known) {
  if (may_read_ahead_ && !last_read_ && !page_size_.is_cautious())
    fetch_ahead({after, upto, known}, {page_size_.next(known.size())});
}

// Gives the rows of a page if they have been fetched ahead, and lowers its size to what was asked for then.
std::optional<pg::Rows> RangeReader::take_fetched(const Stretch::Range& range, PageSize::Request& page) {
  if (!present_ || present_->left() == 0 || present_->range() != range) {
    present_ = std::exchange(coming_, std::nullopt);
    if (present_ && present_->range() == range) may_read_ahead_ = present_->arrive(stretch_size_);
    if (!present_ || present_->range() != range || !may_read_ahead_) {
      present_.reset();
      return std::nullopt;
    }
    if (const pg::Rows last = present_->last_row(); !last.empty() && range.known.empty()) {
      Position end = page_of(last, 1, false).position(0);
      if (end != range.upto) fetch_ahead({std::move(end), range.upto}, stretch_size_.next(page));
    }
  }
  page.rows = std::min(page.rows, present_->left());
  const pg::Rows rows = present_->peek(page.rows);
  refuse_bad_keys(rows);
  return rows;
}

void RangeReader::go_on_after(const Page& page, const Stretch::Range& range, bool may_read_ahead) {
  const bool follows_last = std::exchange(last_read_, std::nullopt) == range.after;
  if (page.more()) last_read_ = page.position(page.size() - 1);
  if (!last_read_ || !may_read_ahead || page_size_.is_cautious()) {
    present_.reset();
    coming_.reset();
  } else if (present_) {
    present_->pass(page.size(), *last_read_);
  } else if (follows_last && may_read_ahead_) {
    fetch_ahead({*last_read_, range.upto}, stretch_size_.next(page_size_.next(0)));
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
    // If reading ahead has failed, this was the reason.
    if (suspects_ > 0) may_read_ahead_ = true;
    suspects_ -= page->more() ? std::min<std::size_t>(suspects_, page->size()) : suspects_;
    return std::move(*page);
  }
}

// Gives nothing if the first row is larger than its share of the page, which PageSize then knows, or if the
// rows cannot be packed.
std::optional<Page> RangeReader::read_many(const Position& after, const Position& upto,
                                           const Fingerprints& known, std::optional<std::int64_t> most_wanted,
                                           PageSize::Request size) {
  const Stretch::Range range{after, upto, known};
  std::optional<pg::Rows> fetched = take_fetched(range, size);
  const int limit = static_cast<int>(size.rows);
  // One row more shows a repeated key even where the page ends.
  if (!layout_.is_unique) ++size.rows;
  if (!fetched) {
    const auto started = Stopwatch::now();
    fetched = fetch(after, page_sql(after, upto, known, size, Detail::json));
    stretch_size_.note_statement(
        limit, std::chrono::duration_cast<std::chrono::microseconds>(Stopwatch::now() - started));
  }
  const pg::Rows& rows = *fetched;
  const Page all = page_of(rows, std::min(rows.size(), limit), false);

  const auto sendable_size = [&](int row) {
    return all.content_size(row) > largest_row ? 0 : all.content_size(row);
  };
  int used = 0;
  std::int64_t wanted = 0;
  std::size_t largest = 0;
  for (; used < all.size() && wanted != most_wanted; ++used) {
    if (!all.wanted(used)) continue;
    const std::string_view content = all.content(used);
    if (content.empty() && sendable_size(used) != 0) break;
    const bool is_packed = PackedRow::is_packed(content);
    if (is_packed && !packed_row_.is_intact(content)) {
      may_pack_ = false;
      go_on_after(all, range, false);
      return std::nullopt;
    }
    largest = std::max(largest, all.content_size(used) + (is_packed ? packed_row_.added_bytes() : 0));
    ++wanted;
  }
  wanted_rows_ += wanted;
  stretch_size_.note_row(largest);
  if (used < all.size() && wanted != most_wanted) {
    std::vector<std::size_t> sizes;
    for (int row = used; row < all.size(); ++row) sizes.push_back(sendable_size(row));
    page_size_.after_cut_page(sizes);
    if (used == 0) {
      go_on_after(all, range, false);
      return std::nullopt;
    }
  } else {
    page_size_.after_whole_page(largest);
  }
  const bool more =
      used < rows.size() || (used == static_cast<int>(size.rows) && all.position(used - 1) != upto);
  Page page = page_of(rows, used, more);
  go_on_after(page, range, known.empty() && !most_wanted && suspects_ == 0);
  return page;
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
  std::vector<Sql> statements;
  statements.reserve(ranges.size());
  for (const Range& range : ranges) {
    statements.push_back(Sql("SELECT count(*), sum(")
                         << fingerprint_sql(Detail::fingerprint) << ") FROM "
                         << rows_sql(range.after, range.upto, range.digest.count + 1)
                         << upper_bound_sql(range.upto));
  }
  std::vector<Range> found;
  try {
    const std::vector<pg::Rows> sums = pg::read_all(connection_, statements, read_options(false));
    for (std::size_t place = 0; place < ranges.size(); ++place) {
      if (ranges[place].digest != Digest{sums[place].integer(0, 0), wrapped_sum(sums[place].view(0, 1))})
        found.push_back(std::move(ranges[place]));
    }
  } catch (const pg::Failure& failure) {
    // A range holds a row that the server cannot hash, which read() can pass over.
    if (!may_come_from_a_value(failure)) throw;
    if (ranges.size() == 1) return ranges;
    std::ranges::copy_if(ranges, std::back_inserter(found),
                         [&](const Range& range) { return !differing(std::vector{range}).empty(); });
  }
  return found;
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
  Sql sql = Sql("SELECT ") << column_list(position_) << " FROM " << spec_.name << " WHERE " << condition;
  return pg::read_all(connection_, {only_try ? sql << " LIMIT 0" : sql}, read_options(false))[0];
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
std::vector<int> RangeReader::hidden_null_places(const Position& after) const {
  std::vector<int> places;
  std::ranges::copy_if(nullable_places_, std::back_inserter(places), [&](int place) {
    return place < std::ssize(after.values) && position_[place] != spec_.cursor;
  });
  return places;
}

// Puts a search for each such row before the statement.
std::vector<Sql> RangeReader::with_null_checks(const Position& after, Sql statement) const {
  std::vector<Sql> statements;
  for (const int place : hidden_null_places(after)) {
    Sql sql = Sql("SELECT FROM ") << spec_.name << " WHERE " << position_[place] << " IS NULL";
    if (place > 0) sql << " AND " << comparison("=", std::span(after.values).first(place));
    statements.push_back(sql << " LIMIT 1");
  }
  statements.push_back(std::move(statement));
  return statements;
}

void RangeReader::refuse_bad_keys(const pg::Rows& rows) const {
  if (layout_.is_unique && nullable_places_.empty()) return;
  const int rank_column =
      static_cast<int>(position_.size()) + Page::xmin_column + (layout_.with_xmin ? 1 : 0);
  for (int row = 0; row < rows.size(); ++row) {
    for (const int place : nullable_places_) {
      if (rows.is_null(row, place)) throw null_key(position_[place]);
    }
    if (!layout_.is_unique && rows.integer(row, rank_column) != rows.integer(0, rank_column) + row) {
      throw BadKey(fmt::format("two rows of {} have the same key, where \"{}\" is {}", spec_.name.text(),
                               position_[0].name(), show_bytes(rows.view(row, 0))),
                   "choose a `key` that is different in every row");
    }
  }
}

Change RangeReader::change_for(const Page& page, int row) const {
  const std::string_view content = page.content(row);
  Change change{
      .row = on_one_line(PackedRow::is_packed(content) ? packed_row_.json(content) : std::string(content)),
      .xmin = layout_.with_xmin ? page.xmin(row) : 0};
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
        format_size(static_cast<std::int64_t>(page.content_size(row))) + " of JSON, and the limit is 64 MiB";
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
