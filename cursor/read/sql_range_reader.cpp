#include "cursor/read/sql_range_reader.hpp"

#include <fmt/core.h>

#include "core/event/json_text.hpp"
#include "core/settings/units.hpp"
#include "cursor/sql/exact_values.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

using pg::Identifier;
using pg::Sql;

// Packing makes a statement longer to plan, which a poll that finds a few rows should not pay for.
constexpr std::size_t rows_before_packing = 64;
// The server's sum is exact, and ours wraps around.
std::uint64_t wrapped_sum(std::string_view digits) {
  const bool negative = digits.starts_with('-');
  std::uint64_t sum = 0;
  for (const char digit : digits.substr(negative ? 1 : 0))
    sum = sum * 10 + static_cast<unsigned>(digit - '0');
  return negative ? 0 - sum : sum;
}

}  // namespace

SqlRangeReader::SqlRangeReader(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                               PageSize& page_size, Layout layout, ReadProof* proof)
    : connection_{connection, proof},
      spec_(spec),
      shape_(shape),
      page_size_(page_size),
      sql_(spec, shape, std::move(layout)),
      may_pack_(sql_.packed_row().saves_work() && !shape.has_unchecked_text),
      prefetch_size_(connection.database().timeout, pg::RowFile::room, shape.lacks_cursor_index) {}

Sql SqlRangeReader::page_sql(const Position& after, const Position& upto, const Fingerprints& known,
                             PageSize::Request size, Detail detail) const {
  const bool packs = may_pack_ && wanted_rows_ >= rows_before_packing;
  return sql_.page_sql(after, upto, known, size, detail, packs);
}

pg::ReadOptions SqlRangeReader::read_options(bool is_large) const {
  pg::ReadOptions options{.access = access_for(spec_), .is_large = is_large};
  // With stale statistics the planner would rather sort the whole backlog, once for every page.
  if (shape_.is_table() && layout().filter.empty())
    options.settings << ", pg_catalog.set_config('enable_sort', 'off', true)";
  // The server would refuse a whole page for one byte that is not UTF-8, so fill_change() checks each row.
  if (shape_.has_unchecked_text)
    options.settings << ", pg_catalog.set_config('client_encoding', 'SQL_ASCII', true)";
  return options;
}

Page SqlRangeReader::page_of(const pg::Rows& rows, int size, bool more) const {
  return {rows, static_cast<int>(sql_.position_columns().size()), size, more, shape_.has_unchecked_text};
}

pg::Rows SqlRangeReader::fetch(const Position& after, const Sql& statement) {
  try {
    const auto answers = connection_.read_all(sql_.with_null_checks(after, statement), read_options(true));
    for (std::size_t check = 0; const int place : sql_.hidden_null_places(after)) {
      if (!answers[check++].empty()) throw null_key(sql_.position_columns()[place].name);
    }
    refuse_bad_keys(answers.back());
    return answers.back();
  } catch (const pg::Failure& failure) {
    if (failure.kind() == pg::Failure::Kind::timeout) page_size_.after_timeout();
    throw;
  }
}

void SqlRangeReader::fetch_ahead(Prefetch::Range range, PrefetchSize::Request size) {
  const std::size_t extra_rows = layout().is_unique ? 0 : 1;
  auto statements = sql_.with_null_checks(
      range.after, page_sql(range.after, range.upto, range.known,
                            {size.rows + extra_rows, size.bytes_per_row}, Detail::json));
  coming_.emplace(connection_, std::move(range), std::move(statements), read_options(true), size, extra_rows);
}

void SqlRangeReader::expect(const Position& after, const Position& upto, const Fingerprints& known) {
  if (may_read_ahead_ && !last_read_ && !page_size_.is_cautious())
    fetch_ahead({after, upto, known}, {page_size_.next(known.size())});
}

// Gives the rows of a page if they have been fetched ahead, and lowers its size to what was asked for then.
std::optional<pg::Rows> SqlRangeReader::take_fetched(const Prefetch::Range& range, PageSize::Request& page) {
  if (!present_ || present_->left() == 0 || present_->range() != range) {
    present_ = std::exchange(coming_, std::nullopt);
    if (present_ && present_->range() == range) may_read_ahead_ = present_->arrive(prefetch_size_);
    if (!present_ || present_->range() != range || !may_read_ahead_) {
      present_.reset();
      return std::nullopt;
    }
    if (const pg::Rows last = present_->last_row(); !last.empty() && range.known.empty()) {
      Position end = page_of(last, 1, false).position(0);
      if (end != range.upto) fetch_ahead({std::move(end), range.upto}, prefetch_size_.next(page));
    }
  }
  page.rows = std::min(page.rows, present_->left());
  const pg::Rows rows = present_->peek(page.rows);
  refuse_bad_keys(rows);
  return rows;
}

void SqlRangeReader::go_on_after(const Page& page, const Prefetch::Range& range, bool may_read_ahead) {
  const bool follows_last = std::exchange(last_read_, std::nullopt) == range.after;
  if (page.more()) last_read_ = page.position(page.size() - 1);
  if (!last_read_ || !may_read_ahead || page_size_.is_cautious()) {
    present_.reset();
    coming_.reset();
  } else if (present_) {
    present_->pass(page.size(), *last_read_);
  } else if (follows_last && may_read_ahead_) {
    fetch_ahead({*last_read_, range.upto}, prefetch_size_.next(page_size_.next(0)));
  }
}

// The server does not say which row has made a statement fail, so the pages are halved until it is alone.
Page SqlRangeReader::read(const Position& after, const Position& upto, const Fingerprints& known,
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
std::optional<Page> SqlRangeReader::read_many(const Position& after, const Position& upto,
                                              const Fingerprints& known,
                                              std::optional<std::int64_t> most_wanted,
                                              PageSize::Request size) {
  const Prefetch::Range range{after, upto, known};
  std::optional<pg::Rows> fetched = take_fetched(range, size);
  const int limit = static_cast<int>(size.rows);
  // One row more shows a repeated key even where the page ends.
  if (!layout().is_unique) ++size.rows;
  if (!fetched) {
    const auto started = Stopwatch::now();
    fetched = fetch(after, page_sql(after, upto, known, size, Detail::json));
    prefetch_size_.note_statement(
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
    if (is_packed && !sql_.packed_row().is_intact(content)) {
      may_pack_ = false;
      go_on_after(all, range, false);
      return std::nullopt;
    }
    largest = std::max(largest, all.content_size(used) + (is_packed ? sql_.packed_row().added_bytes() : 0));
    ++wanted;
  }
  wanted_rows_ += wanted;
  prefetch_size_.note_row(largest);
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
std::optional<Page> SqlRangeReader::read_suspect(const Position& after, const Position& upto,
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
  if (!layout().is_unique) fetch(after, page_sql(after, upto, known, {2, largest_row}, Detail::position));

  const Page before = read_without_json();
  try {
    return read_one(Detail::json);
  } catch (const pg::Failure& failure) {
    if (!may_come_from_a_value(failure)) throw;
    try {
      if (spec_.reads_exact_values) {
        // The failure may have been that of an earlier version of the row.
        Page texts = read_one(Detail::text_form);
        return texts.fingerprints() == before.fingerprints() ? std::optional(std::move(texts)) : std::nullopt;
      }
    } catch (const pg::Failure& again) {
      if (!may_come_from_a_value(again)) throw;
    }
    Page page = read_without_json();
    if (page.fingerprints() != before.fingerprints()) return std::nullopt;
    page.set_refusal(failure.reason());
    return page;
  }
}

std::vector<bool> SqlRangeReader::differ(std::span<const Range> ranges) {
  std::vector<Sql> statements;
  for (const Range& range : ranges) statements.push_back(sql_.digest_sql(range));
  std::vector<bool> differs(ranges.size(), true);
  try {
    const std::vector<pg::Rows> sums = connection_.read_all(statements, read_options(false));
    for (std::size_t at = 0; at < ranges.size(); ++at)
      differs[at] = ranges[at].digest != Digest{sums[at].integer(0, 0), wrapped_sum(sums[at].view(0, 1))};
  } catch (const pg::Failure& failure) {
    // A range holds a row that the server cannot hash, which read() can pass over.
    if (!may_come_from_a_value(failure)) throw;
    for (std::size_t at = 0; at < ranges.size() && ranges.size() > 1; ++at)
      differs[at] = differ(ranges.subspan(at, 1))[0];
  }
  return differs;
}

std::vector<RangeReader::Versions> SqlRangeReader::count_versions(std::span<const Range> ranges,
                                                                  std::int64_t horizon) try {
  std::vector<Sql> statements;
  for (std::span rest = ranges; !rest.empty();) {
    const std::span plain(rest.begin(), std::ranges::find_if_not(
                                            rest, [&](const Range& range) { return sql_.is_plain(range); }));
    statements.push_back(plain.empty() ? sql_.versions_sql(rest[0], horizon)
                                       : sql_.versions_sql(plain, horizon));
    rest = rest.subspan(std::max<std::size_t>(plain.size(), 1));
  }
  std::vector<Versions> versions;
  for (const pg::Rows& counts : connection_.read_all(statements, read_options(false))) {
    for (int row = 0; row < counts.size(); ++row)
      versions.push_back({counts.integer(row, 0), counts.integer(row, 1) > 0});
  }
  return versions;
} catch (const pg::Failure& failure) {
  // A plain range may have grown by any number of rows, of which a digest reads only a few.
  if (!failure.is(pg::Cause::timeout)) throw;
  std::vector<Versions> doubted;
  for (const Range& range : ranges) doubted.push_back({range.digest.count, true});
  return doubted;
}

pg::Rows SqlRangeReader::select_positions(const Sql& condition, bool only_try) {
  Sql sql = sql_.positions_sql(condition);
  return connection_.read_all({only_try ? sql << " LIMIT 0" : sql}, read_options(false))[0];
}

std::set<std::string> SqlRangeReader::existing(const std::vector<std::string>& positions) {
  pg::Rows rows;
  try {
    rows = select_positions(sql_.at_positions_sql(positions), false);
  } catch (const pg::Failure& failure) {
    if (!failure.is(pg::Cause::bad_value, pg::Cause::bad_encoding)) throw;
    // A key from before its column changed type may be no value of the new type, and then no row has it.
    // The first statement fails if the fault is the table's own.
    select_positions(Sql("true"), true);
    std::vector<std::string> valid;
    for (const std::string& position : positions) {
      try {
        select_positions(sql_.at_positions_sql({&position, 1}), true);
        valid.push_back(position);
      } catch (const pg::Failure& refusal) {
        if (!refusal.is(pg::Cause::bad_value, pg::Cause::bad_encoding)) throw;
      }
    }
    rows = select_positions(sql_.at_positions_sql(valid), false);
  }
  const Page page = page_of(rows, rows.size(), false);
  std::set<std::string> found;
  for (int row = 0; row < page.size(); ++row) found.insert(page.position(row).encode());
  return found;
}

BadKey SqlRangeReader::null_key(const Identifier& column) const {
  return BadKey(
      fmt::format("a row of {} has NULL in its key column \"{}\"", spec_.name.text(), column.name()),
      "give that row a value, or choose a `key` that is never NULL");
}

void SqlRangeReader::refuse_bad_keys(const pg::Rows& rows) const {
  if (layout().is_unique && sql_.nullable_places().empty()) return;
  const int rank_column =
      static_cast<int>(sql_.position_columns().size()) + Page::xmin_column + (layout().with_xmin ? 1 : 0);
  for (int row = 0; row < rows.size(); ++row) {
    for (const int place : sql_.nullable_places()) {
      if (rows.is_null(row, place)) throw null_key(sql_.position_columns()[place].name);
    }
    if (!layout().is_unique && rows.integer(row, rank_column) != rows.integer(0, rank_column) + row) {
      throw BadKey(fmt::format("two rows of {} have the same key, where \"{}\" is {}", spec_.name.text(),
                               sql_.position_columns()[0].name.name(), show_bytes(rows.view(row, 0))),
                   "choose a `key` that is different in every row");
    }
  }
}

void SqlRangeReader::fill_change(const Page& page, int row, Change& change) const {
  const auto [content, exact] = split_exact_values(spec_, page.content(row));
  PackedRow::is_packed(content) ? sql_.packed_row().write_json(content, change.row)
                                : void(change.row = content);
  change.row = on_one_line(std::move(change.row));
  if (layout().with_xmin) change.xmin = page.xmin(row);
  if (!exact.empty()) change.exact = exact;
  if (!page.wanted(row)) return;
  if (sql_.key_places().size() == 1 &&
      (shape_.key[0].kind == CursorKind::integer || shape_.key[0].kind == CursorKind::text)) {
    change.plain_key = page.value(row, sql_.key_places()[0]);
  }
  Reason problem;
  if (!page.refusal().empty()) {
    problem = "a value that the server cannot send: " + page.refusal();
  } else if (change.row.empty()) {
    problem =
        format_size(static_cast<std::int64_t>(page.content_size(row))) + " of JSON, and the limit is 64 MiB";
  } else if (is_too_deep(change.row)) {
    problem = fmt::format("JSON that is nested more than {} deep", Json::max_depth);
  } else if (shape_.has_unchecked_text && !is_utf8(change.row)) {
    problem = "text that is not UTF-8";
  } else {
    return;
  }
  Json::Object name;
  for (int place = 0; place < std::ssize(layout().order); ++place) {
    const Column& column = sql_.position_columns()[place];
    const std::string_view value = page.value(row, place);
    name.emplace_back(column.name.name(),
                      column.kind == CursorKind::integer ? Json::number(value) : Json(show_bytes(value)));
  }
  change.row = Json(std::move(name)).dump();
  change.exact.clear();
  change.plain_key = show_bytes(change.plain_key);
  change.fault = fmt::format("the row {} of {} has ", change.row, spec_.name.text()) + problem;
}

std::string SqlRangeReader::key_of(const Page& page, int row) const {
  Position key;
  for (const int place : sql_.key_places()) key.values.push_back(page.position_value(row, place));
  return key.encode();
}

}  // namespace rowcall
