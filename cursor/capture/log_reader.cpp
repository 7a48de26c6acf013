#include "cursor/capture/log_reader.hpp"

#include <fmt/format.h>

#include "core/event/key_text.hpp"
#include "cursor/read/table_reader.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall::capture {
namespace {

using pg::Param;
using pg::Sql;

// A look counts no more new entries than this, so that it takes no longer after a week without an agent.
constexpr std::int64_t most_probed = 100'000;
constexpr std::size_t page_bytes = std::size_t{8} << 20;
// What was rolled back takes room, but shows as no entry.
constexpr std::int64_t bytes_worth_emptying = std::int64_t{1} << 20;
constexpr int size_column = 12;

// The log's tables are never analysed, since they are always about to be truncated.
constexpr pg::Literal by_index_sql =
    ", pg_catalog.set_config('enable_seqscan', 'off', true), pg_catalog.set_config('enable_sort', 'off', "
    "true)"
    ", pg_catalog.set_config('max_parallel_workers_per_gather', '0', true)";

constexpr pg::Literal by_hash_sql = ", pg_catalog.set_config('enable_nestloop', 'off', true)";

// Tells whether the server may have failed to parse a logged row.
bool is_too_deep_for_server(const pg::Failure& failure) {
  return failure.blames_values() || failure.is(pg::Cause::too_large);
}

// The row that ties a table to its type is written only once.
Sql log_numbering_sql(const LogName& log) {
  return Sql("(SELECT concat_ws(' ', refobjid, xmin) FROM pg_catalog.pg_depend "
             "WHERE refclassid = 'pg_catalog.pg_class'::regclass AND classid = "
             "'pg_catalog.pg_type'::regclass "
             "AND deptype = 'i' AND refobjid = ")
         << Param{log.object("_0").quoted()} << "::regclass)";
}

Sql time_sql(std::int64_t clock) {
  return Sql("'epoch'::timestamptz + ") << pg::number(clock) << "::int8 * interval '1 us'";
}

// An index finds these.
Sql is_later_sql(const Sql& snapshot) {
  return Sql("(xid >= pg_catalog.pg_snapshot_xmax(")
         << snapshot << ") OR xid = ANY (ARRAY(SELECT pg_catalog.pg_snapshot_xip(" << snapshot << "))))";
}

Sql parts_sql(const LogName& log, std::int64_t oid) {
  const auto trigger = [](const std::string& name) {
    return Sql("coalesce((SELECT concat(t.oid, '.', t.xmin, CASE WHEN NOT EXISTS (SELECT FROM "
               "pg_catalog.pg_depend d "
               "WHERE classid = t.tableoid AND objid = t.oid AND d.xmin = t.xmin) THEN ")
           << Param{std::string(1, altered_mark)}
           << " END) FROM pg_catalog.pg_trigger t WHERE tgrelid = c.oid AND tgenabled = 'A' AND tgname = "
           << Param{name} << "), '')";
  };
  return Sql("(WITH RECURSIVE family(oid) AS (SELECT ")
         << pg::number(oid)
         << "::oid UNION SELECT inhrelid FROM family JOIN pg_catalog.pg_inherits ON inhparent = family.oid) "
            "SELECT json_agg(json_build_array(c.oid::int8, c.oid::regclass::text, c.relfilenode::int8, "
         << trigger(log.row_trigger()) << ", " << trigger(log.truncate_trigger()) << ") ORDER BY c.oid <> "
         << pg::number(oid) << ", c.oid) FROM pg_catalog.pg_class c WHERE c.oid = ANY (ARRAY(TABLE family)))";
}

std::vector<TablePart> parts_in(std::string_view json) {
  std::vector<TablePart> parts;
  const Json list = Json::parse(json.empty() ? "[]" : json);
  for (const Json& part : list.items()) {
    const auto& fields = part.items();
    parts.push_back({fields[0].as_int().value(), fields[1].text(), fields[2].as_int().value(),
                     fields[3].text(), fields[4].text()});
  }
  return parts;
}

Entry entry_in(const pg::Rows& rows, int row) {
  const std::int64_t marks = rows.integer(row, 4);
  return {rows.integer(row, 0), rows.integer(row, 1), rows.integer(row, 2), rows.view(row, 3)[0],
          (marks & 1) != 0,     (marks & 2) != 0,     rows.view(row, 5),    rows.view(row, 6),
          rows.view(row, 7),    rows.view(row, 8),    rows.view(row, 9),    rows.view(row, 10),
          rows.view(row, 11)};
}

bool changes_key(const Entry& entry, const std::vector<std::string>& key) {
  const int kind = std::toupper(entry.kind);
  if (kind != 'U' || entry.old_row.empty()) return kind == 'I' || kind == 'D';
  return key_in_text(entry.old_row, key) != key_in_text(entry.new_row, key);
}

// Gives the entry's old row as a 'D', or its new one as an 'I'.
Entry half_of(Entry entry, char kind) {
  (kind == 'D' ? entry.new_row : entry.old_row) = {};
  entry.kind = std::islower(entry.kind) != 0 ? static_cast<char>(std::tolower(kind)) : kind;
  return entry;
}

Param array_of_numbers(const std::vector<std::int64_t>& numbers) {
  return {fmt::format("{{{}}}", fmt::join(numbers, ","))};
}

}  // namespace

Sql LogReader::bytes_sql() const {
  Sql sum("0");
  for (int slot = 0; slot < log_tables; ++slot)
    sum << " + pg_catalog.pg_total_relation_size(" << Param{log_.object(fmt::format("_{}", slot)).quoted()}
        << ")";
  return sum;
}

// An entry that a snapshot shows, although its id is not among that one's, has come with a dump.
Look LogReader::look(pg::Connection& connection, const LogMark& earlier) {
  const Sql view = Sql() << log_.object();
  const Sql since = earlier.snapshot.empty()
                        ? Sql("false")
                        : is_later_sql(Sql() << Param{earlier.snapshot} << "::pg_snapshot");
  const Param positions{log_.object("_position").quoted()};
  Sql sql(", (extract(epoch FROM clock_timestamp()) * 1000000)::int8, ");
  sql << "(SELECT max(position + 0) FROM " << view << " WHERE "
      << is_later_sql(Sql("pg_catalog.pg_current_snapshot()")) << "), "
      << catalog_version_sql(Sql("pg_catalog.to_regclass(") << Param{spec_.name.quoted()} << ")") << ", "
      << log_numbering_sql(log_) << ", s.id, s.repairs, s.losses, (SELECT count(*) FROM " << view
      << " WHERE position = 0), s.emptied, s.source = (SELECT md5(prosrc) FROM pg_catalog.pg_proc WHERE oid "
         "= "
      << "pg_catalog.to_regproc(" << Param{log_.object("_row").quoted()} << ")), to_json("
      << log_.object("_columns") << "(" << pg::number(shape_.oid)
      << ")), to_json(s.late), to_json(s.as_text), s.numbering, " << parts_sql(log_, shape_.oid)
      << ", EXISTS (SELECT FROM pg_catalog.pg_index WHERE NOT indimmediate AND indrelid = "
      << pg::number(shape_.oid)
      << "), (SELECT count(DISTINCT relowner) = 1 FROM pg_catalog.pg_class WHERE oid IN (s.tableoid, "
      << pg::number(shape_.oid) << ")), " << bytes_sql() << ", (SELECT position FROM " << view
      << " ORDER BY 1 DESC LIMIT 1), CASE WHEN pg_catalog.has_sequence_privilege(" << positions
      << "::text, 'SELECT') THEN coalesce(pg_catalog.pg_sequence_last_value(" << positions
      << "::regclass), 0) ELSE 9e18::int8 END, EXISTS (SELECT FROM " << view
      << " WHERE position BETWEEN 1 AND " << pg::number(earlier.restored_upto) << "::int8 AND began > "
      << time_sql(earlier.clock)
      << "), new.* FROM (SELECT count(*), min(position), max(position) FROM (SELECT "
      << "position FROM " << view << " WHERE " << since << " AND position + 0 > "
      << pg::number(earlier.restored_upto) << "::int8 LIMIT " << pg::number(most_probed)
      << ") some_new) new LEFT JOIN " << log_.object("_state") << " s ON true";
  pg::Rows rows;
  try {
    rows = pg::read_all(connection, {Sql("SELECT ") << server_reader_.columns() << sql},
                        {.settings = Sql(by_index_sql)})[0];
  } catch (const pg::Failure& failure) {
    if (failure.kind() != pg::Failure::Kind::refused || failure.is(pg::Cause::locked)) throw;
    // This learns which of its functions the server refuses.
    server_reader_.read(connection, [&] { return Sql("SELECT ") << server_reader_.columns(); });
    rows = pg::read_all(connection, {Sql("SELECT ") << server_reader_.columns() << sql},
                        {.settings = Sql(by_index_sql)})[0];
  }

  int column = ServerReader::column_count;
  const auto text = [&] { return rows.text(0, column++); };
  const auto number = [&] { return rows.is_null(0, column++) ? 0 : rows.integer(0, column - 1); };
  Look seen{.mark = {rows.text(0, 0)}, .server = ServerReader::parse(rows)};
  seen.mark.clock = std::max(number(), earlier.clock + 1);
  seen.mark.restored_upto = number();
  seen.catalog_version = text();
  seen.numbering = text();
  const std::string id = text();
  const std::int64_t repairs = number();
  const std::int64_t losses = number();
  const std::int64_t lost_now = log_tables - number();
  seen.identity = fmt::format("{} {} {}", id, losses + lost_now, repairs);
  seen.emptied = number();
  seen.has_own_function = text() == "t";
  for (std::vector<std::string>* names : {&seen.columns, &seen.late_columns, &seen.columns_as_text}) {
    const std::string json = text();
    const Json list = Json::parse(json.empty() ? "[]" : json);
    for (const Json& name : list.items()) names->push_back(name.text());
  }
  seen.column_numbering = text();
  seen.parts = parts_in(text());
  has_deferrable_key_ = text() == "t" || !shape_.key_is_unique;
  seen.has_tables_owner = text() == "t";
  seen.bytes = number();
  const std::int64_t top = number();
  const std::int64_t last_drawn = number();
  const bool passes_for_restored = text() == "t";
  seen.needs_emptying = top > 0 || lost_now > 0 || seen.bytes > bytes_worth_emptying;

  server_life_ = seen.server.life;
  life_ = seen.mark.life = fmt::format("{} {} {} {}", server_life_.started, server_life_.timeline,
                                       server_life_.recovered_to.value_or(0), seen.numbering);
  const bool is_exact = number() < most_probed && life_ == earlier.life;
  seen.first = is_exact ? number() : 1;
  seen.last = is_exact ? number() : top;
  seen.is_set_back = last_drawn < seen.last || passes_for_restored;
  searched_.clear();
  overtaken_by_.clear();
  overtaken_.clear();
  searched_for_keys_.clear();
  leaving_rows_.clear();
  searched_for_handovers_.clear();
  freed_by_.clear();
  freeing_.clear();
  return seen;
}

Sql LogReader::covers_sql(const LogMark& mark) const {
  if (mark.snapshot.empty()) return Sql("false");
  Sql covers = Sql("((pg_catalog.pg_visible_in_snapshot(xid, ")
               << Param{mark.snapshot} << ") OR position + 0 <= " << pg::number(mark.restored_upto)
               << "::int8)";
  if (mark.life != life_) covers << " AND began <= " << time_sql(mark.clock);
  return covers << ")";
}

Sql LogReader::window_sql(const LogWindow& window, std::int64_t after, std::int64_t upto) const {
  return Sql(" FROM ") << log_.object() << " WHERE position > " << pg::number(after)
                       << " AND position <= " << pg::number(upto) << " AND " << covers_sql(window.to)
                       << " AND NOT " << covers_sql(window.from);
}

// A larger row is held back, and its size comes in its place.
Sql LogReader::entries_sql(std::size_t largest) const {
  const Sql size("greatest(octet_length(old_row), octet_length(new_row), octet_length(actor))");
  const Sql is_large = Sql(size) << " > " << pg::number(largest);
  Sql sql(
      "SELECT position, xid, part, kind, num_nonnulls(old_version) + 2 * num_nonnulls(new_version), began, "
      "writer");
  for (const pg::Literal text : {pg::Literal("actor"), pg::Literal("old_row"), pg::Literal("new_row"),
                                 pg::Literal("old_texts"), pg::Literal("new_texts")})
    sql << ", CASE WHEN " << is_large << " THEN NULL ELSE " << text << " END";
  return sql << ", CASE WHEN " << is_large << " THEN " << size << " END";
}

// The second result has the server's state, and then `emptied`.
std::vector<pg::Rows> LogReader::read_rows(pg::Connection& connection, const Sql& statement, bool as_stored) {
  pg::ReadOptions options{.settings = Sql(by_index_sql), .is_large = true};
  options.settings << by_hash_sql;
  if (as_stored || shape_.has_unchecked_text)
    options.settings << ", pg_catalog.set_config('client_encoding', 'SQL_ASCII', true)";
  options.afterwards = Sql("SELECT ")
                       << server_reader_.columns() << ", (SELECT coalesce(max(emptied), 0) FROM "
                       << log_.object("_state") << ")";
  std::vector<pg::Rows> results = pg::read_all(connection, {statement}, options);
  if (ServerReader::parse(results[1]).life != server_life_)
    throw OtherServer("the reads of a poll were answered by different servers");
  return results;
}

LogPage LogReader::read(pg::Connection& connection, const LogWindow& window,
                        std::optional<std::int64_t> most) {
  LogPage page;
  for (bool as_stored = false; page.results.empty();) {
    const std::size_t limit = std::min<std::size_t>(page_rows_.get(), most.value_or(INT64_MAX));
    std::vector<pg::Rows> results;
    try {
      results = read_rows(connection,
                          entries_sql(limit == 1 ? largest_row : page_bytes / limit)
                              << window_sql(window, window.read_upto, window.last)
                              << " ORDER BY position FETCH FIRST (" << pg::number(limit)
                              << "::int8) ROWS WITH TIES",
                          as_stored);
    } catch (const pg::Failure& failure) {
      // A character of the database's encoding may have no equal in UTF-8. Its entry comes alone, as it is.
      if (as_stored || !failure.is(pg::Cause::bad_encoding)) throw;
      as_stored = limit == 1;
      page_rows_.shrink();
      continue;
    }
    const pg::Rows& rows = results[0];
    for (int row = 1; row < rows.size(); ++row)
      page.is_set_back |= rows.view(row, 0) == rows.view(row - 1, 0);
    std::size_t largest = 0;
    page.entries.reserve(rows.size());
    for (int row = 0; row < rows.size(); ++row) {
      Entry entry = entry_in(rows, row);
      largest = std::max({largest, entry.old_row.size(), entry.new_row.size()});
      if (!rows.is_null(row, size_column)) {
        largest = rows.integer(row, size_column);
        if (limit > 1) break;
        entry.kind = static_cast<char>(std::tolower(entry.kind));
      }
      page.entries.push_back(entry);
    }
    page_rows_.fit(page_bytes / (2 * largest + 1));
    page.count = std::ssize(page.entries);
    if (page.count == 0 && !rows.empty()) continue;
    const bool is_last = page.count == rows.size() && std::cmp_less(rows.size(), limit);
    page.end = is_last ? window.last : page.entries.back().position;
    page.emptied = results[1].integer(0, ServerReader::column_count);
    page.results.push_back(rows);
  }
  find_overtaken(connection, page.entries);
  if (!overtaken_.empty()) put_in_order(connection, page);
  if (shape_.key.empty()) return page;
  const std::vector<std::string> key = names_of(shape_.key);
  for (Entry& entry : page.entries) entry.changes_key = changes_key(entry, key);
  find_shared_keys(connection, page.entries);
  hand_over_keys(connection, page);
  return page;
}

// The page keeps their texts alive.
std::map<std::int64_t, Entry> LogReader::read_at(pg::Connection& connection,
                                                 const std::vector<std::int64_t>& positions, LogPage& page) {
  if (positions.empty()) return {};
  const Sql sql = entries_sql(largest_row) << " FROM " << log_.object() << " WHERE position = ANY ("
                                           << array_of_numbers(positions) << "::int8[])";
  try {
    page.results.push_back(read_rows(connection, sql)[0]);
  } catch (const pg::Failure& failure) {
    if (!failure.is(pg::Cause::bad_encoding)) throw;
    page.results.push_back(read_rows(connection, sql, true)[0]);
  }
  const pg::Rows& rows = page.results.back();
  std::map<std::int64_t, Entry> entries;
  for (int row = 0; row < rows.size(); ++row) entries[rows.integer(row, 0)] = entry_in(rows, row);
  return entries;
}

// While a transaction is open, no two of its row versions have the same place.
void LogReader::find_overtaken(pg::Connection& connection, const std::vector<Entry>& entries) {
  std::vector<std::int64_t> ids;
  for (const Entry& entry : entries) {
    if ((entry.follows_own_change || entry.was_overtaken) && searched_.insert(entry.xid).second)
      ids.push_back(entry.xid);
  }
  if (ids.empty()) return;
  const auto side = [&](pg::Literal version, pg::Literal row) {
    return Sql("(SELECT position, xid, part, ")
           << version << "::text AS version, hashtext(" << row << ") AS hash FROM " << log_.object()
           << " WHERE xid = ANY (" << array_of_numbers(ids) << "::xid8[]) AND " << version << " IS NOT NULL)";
  };
  const pg::Rows pairs = read_rows(
      connection,
      Sql("SELECT later.position, earlier.position FROM ")
          << side("old_version", "old_row") << " later JOIN " << side("new_version", "new_row")
          << " earlier USING (xid, part, version, hash) WHERE earlier.position > later.position")[0];
  for (int row = 0; row < pairs.size(); ++row) {
    if (!overtaken_.contains(pairs.integer(row, 1)) &&
        overtaken_by_.emplace(pairs.integer(row, 0), pairs.integer(row, 1)).second)
      overtaken_.insert(pairs.integer(row, 1));
  }
}

// It is empty for no row. The server refuses some escapes that JSON allows.
Sql LogReader::key_sql(pg::Literal row) const {
  Sql sql("concat_ws(','");
  for (const Column& column : shape_.key)
    sql << ", replace(" << row << ", chr(92) || 'u', '/u')::json -> " << Param{column.name.name()}
        << "::text";
  return sql << ")";
}

// Gives each entry that is the last of its transaction for a key and takes that away, while a row that the
// transaction wrote with it is still there. Under a deferrable key, an older row may be.
Sql LogReader::shared_keys_sql(const std::vector<std::int64_t>& ids) const {
  const auto side = [&](pg::Literal row, pg::Literal turn, pg::Literal step) {
    return Sql("SELECT xid, ")
           << turn << " AS turn, " << step << " AS step, hashtextextended(" << row << ", 0) AS hash, "
           << key_sql(row) << " AS key FROM " << log_.object()
           << " WHERE xid = ANY (ARRAY(SELECT xid FROM mixed)) AND kind IN ('I', 'U', 'D') AND " << row
           << " IS NOT NULL";
  };
  return Sql("WITH mixed AS (SELECT xid FROM ")
         << log_.object() << " WHERE xid = ANY (" << array_of_numbers(ids)
         << "::xid8[]) GROUP BY xid HAVING min(position) FILTER (WHERE kind IN ('I', 'U')) < max(position) "
            "FILTER (WHERE kind IN ('U', 'D'))) "
            "SELECT max(turn) / 2 FROM (SELECT xid, key, max(turn) AS turn, sum(step) AS balance, max(step) "
            "AS step FROM ("
         << side("new_row", "position * 2 + 1", "1") << " UNION ALL "
         << side("old_row", "position * 2", "-num_nonnulls(old_version)")
         << ") sides WHERE key <> '' GROUP BY xid, key, hash) versions GROUP BY xid, key HAVING max(turn) % "
            "2 = 0 AND (max(balance) > 0"
         << (has_deferrable_key_ ? pg::Literal(" OR min(step) = 1)") : pg::Literal(")"));
}

// A row may get a key before the entry of the one that gave it up: from a trigger that fires earlier, in the
// same statement, or while a constraint is deferred.
void LogReader::find_shared_keys(pg::Connection& connection, std::vector<Entry>& entries) {
  std::vector<std::int64_t> ids;
  for (const Entry& entry : entries) {
    if (entry.changes_key && !entry.old_row.empty() && searched_for_keys_.insert(entry.xid).second)
      ids.push_back(entry.xid);
  }
  if (!ids.empty()) {
    pg::Rows found;
    try {
      found = read_rows(connection, shared_keys_sql(ids))[0];
    } catch (const pg::Failure& failure) {
      if (!is_too_deep_for_server(failure)) throw;
      // The table has to tell for each key.
      found = read_rows(connection, Sql("SELECT position FROM ")
                                        << log_.object() << " WHERE kind IN ('U', 'D') AND xid = ANY ("
                                        << array_of_numbers(ids) << "::xid8[])")[0];
    }
    for (int row = 0; row < found.size(); ++row) leaving_rows_.insert(found.integer(row, 0));
  }
  for (Entry& entry : entries) entry.may_leave_row = leaving_rows_.contains(entry.position);
}

// Gives each entry that gives a key, with the next of its transaction to take that away, if that takes it
// from a row which was already there as it is. Such a row is older than the transaction, or is still `held`:
// more of the transaction's entries have made it than have ended it.
Sql LogReader::handovers_sql(const std::vector<std::int64_t>& ids, const Sql& may_matter) const {
  return Sql("WITH mixed AS (SELECT xid FROM ")
         << log_.object() << " WHERE xid = ANY (" << array_of_numbers(ids) << "::xid8[]) GROUP BY xid HAVING "
         << may_matter
         << " AND min(position) FILTER (WHERE new_row IS NOT NULL) < max(position) FILTER (WHERE old_row IS "
            "NOT NULL)), "
            "keyed AS MATERIALIZED (SELECT position, xid, began, old_version, new_version, "
            "hashtextextended(old_row, 0) AS old_hash, hashtextextended(new_row, 0) AS new_hash, "
         << key_sql("old_row") << " AS old_key, " << key_sql("new_row") << " AS new_key FROM "
         << log_.object()
         << " WHERE xid = ANY (ARRAY(TABLE mixed)) AND kind NOT IN ('T', 'F')), "
            "sides AS (SELECT keyed.*, side.*, sum(step) OVER (PARTITION BY xid, began, key, hash ORDER BY "
            "position, step) AS held FROM keyed, LATERAL (VALUES (old_key, old_hash, "
            "-num_nonnulls(old_version)), (new_key, new_hash, 1)) side(key, hash, step) WHERE key <> ''), "
            "pairs AS MATERIALIZED (SELECT gives, frees, hash FROM (SELECT lag(position) OVER w AS gives, "
            "position AS frees, hash, lag(step) OVER w = 1 AND (step = 0 OR step < 0 AND lag(new_version) "
            "OVER w "
            "IS NULL AND held >= (lag(hash) OVER w = hash)::int) AS fits FROM sides WHERE old_key <> new_key "
            "WINDOW w AS (PARTITION BY xid, began, key ORDER BY position)) moves WHERE fits) "
            "SELECT gives, frees FROM pairs WHERE NOT EXISTS (SELECT FROM "
         << log_.object()
         << " WHERE hashtextextended(new_row, 0) = hash AND position > gives AND position < frees "
            "AND position > (SELECT min(gives) FROM pairs) AND position < (SELECT max(frees) FROM pairs))";
}

// What is found for a transaction must not depend on the others, since its two ends may be in different
// polls.
void LogReader::find_handovers(pg::Connection& connection, const std::vector<std::int64_t>& ids,
                               const Sql& may_matter) try {
  if (ids.empty()) return;
  const pg::Rows pairs = read_rows(connection, handovers_sql(ids, may_matter))[0];
  for (int row = 0; row < pairs.size(); ++row) {
    freed_by_[pairs.integer(row, 0)] = pairs.integer(row, 1);
    freeing_.insert(pairs.integer(row, 1));
  }
} catch (const pg::Failure& failure) {
  if (!is_too_deep_for_server(failure)) throw;
  if (ids.size() == 1) return;
  const auto middle = ids.begin() + std::ssize(ids) / 2;
  find_handovers(connection, {ids.begin(), middle}, may_matter);
  find_handovers(connection, {middle, ids.end()}, may_matter);
}

// The old row of an entry that frees a key goes just before the entry that gives it, whichever page it is in.
void LogReader::hand_over_keys(pg::Connection& connection, LogPage& page) {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> with_loss;
  for (const Entry& entry : page.entries) {
    if (!entry.changes_key) continue;
    if (searched_for_handovers_.insert(entry.xid).second) ids.push_back(entry.xid);
    if (!entry.old_row.empty() && (with_loss.empty() || with_loss.back() != entry.xid))
      with_loss.push_back(entry.xid);
  }
  find_handovers(connection, ids,
                 Sql("(max(position) > ") << pg::number(page.end) << "::int8 OR xid = ANY ("
                                          << array_of_numbers(with_loss) << "::xid8[]))");
  if (freeing_.empty()) return;

  std::vector<std::int64_t> wanted;
  for (const Entry& entry : page.entries) {
    if (freed_by_.contains(entry.position)) wanted.push_back(freed_by_.at(entry.position));
  }
  const std::map<std::int64_t, Entry> freeing = read_at(connection, wanted, page);
  for (const Entry& entry : std::exchange(page.entries, {})) {
    if (const auto pair = freed_by_.find(entry.position);
        pair != freed_by_.end() && freeing.contains(pair->second))
      page.entries.push_back(half_of(freeing.at(pair->second), 'D'));
    if (!freeing_.contains(entry.position)) {
      page.entries.push_back(entry);
    } else if (std::toupper(entry.kind) == 'U') {
      page.entries.push_back(half_of(entry, 'I'));
    }
  }
}

// An entry that was overtaken goes just before the one that overtook it, whichever page it is in.
void LogReader::put_in_order(pg::Connection& connection, LogPage& page) {
  std::erase_if(page.entries, [&](const Entry& entry) { return overtaken_.contains(entry.position); });
  std::vector<std::int64_t> order;
  std::vector<std::int64_t> wanted;
  std::map<std::int64_t, Entry> by_position;
  for (const Entry& entry : page.entries) {
    by_position[entry.position] = entry;
    const auto begin = std::ssize(order);
    order.push_back(entry.position);
    while (overtaken_by_.contains(order.back())) {
      order.push_back(overtaken_by_.at(order.back()));
      wanted.push_back(order.back());
    }
    std::reverse(order.begin() + begin, order.end());
  }
  if (wanted.empty()) return;
  by_position.merge(read_at(connection, wanted, page));
  page.entries.clear();
  for (const std::int64_t position : order) {
    if (by_position.contains(position)) page.entries.push_back(by_position[position]);
  }
}

std::set<std::int64_t> LogReader::with_later_writes(pg::Connection& connection,
                                                    const std::vector<std::int64_t>& positions,
                                                    const LogMark& mark) const try {
  const Sql sql = Sql("SELECT DISTINCT gone.position FROM (SELECT position, ")
                  << key_sql("old_row") << " AS key FROM " << log_.object() << " WHERE position = ANY ("
                  << array_of_numbers(positions) << "::int8[]) OFFSET 0) gone JOIN (SELECT position, "
                  << key_sql("new_row") << " AS key FROM " << log_.object() << " WHERE position > "
                  << pg::number(std::ranges::min(positions)) << " AND kind NOT IN ('T', 'F') AND NOT "
                  << covers_sql(mark) << " ORDER BY 1 LIMIT " << pg::number(most_probed)
                  << ") later USING (key) WHERE later.position > gone.position AND key <> ''";
  const pg::Rows rows = pg::read_all(connection, {sql}, {.settings = Sql(by_index_sql) << by_hash_sql})[0];
  std::set<std::int64_t> found;
  for (int row = 0; row < rows.size(); ++row) found.insert(rows.integer(row, 0));
  return found;
} catch (const pg::Failure& failure) {
  if (!is_too_deep_for_server(failure)) throw;
  return {};
}

std::int64_t LogReader::count_read(pg::Connection& connection, const LogWindow& window) {
  return read_rows(connection, Sql("SELECT count(*)")
                                   << window_sql(window, window.first - 1, window.read_upto))[0]
      .integer(0, 0);
}

bool LogReader::came_empty(pg::Connection& connection, const TablePart& part, const LogMark& mark) {
  return has_logged_rows(connection, part, mark, 0);
}

// The file shows what happened before the first TRUNCATE that was logged, and the count what happened since.
bool LogReader::hides_truncate(pg::Connection& connection, const TablePart& part, std::int64_t file,
                               const LogMark& mark) {
  const pg::Rows first =
      pg::read(connection, Sql("SELECT position, new_row FROM ")
                               << log_.object() << " WHERE kind = 'T' AND part = " << pg::number(part.oid)
                               << " AND NOT " << covers_sql(mark) << " ORDER BY 1 LIMIT 1");
  if (first.empty()) return false;
  if (part.is_empty) return !came_empty(connection, part, mark);
  return first.text(0, 1) != std::to_string(file) ||
         !has_logged_rows(connection, part, mark, first.integer(0, 0));
}

// The role may have no right on the partition itself, so its bounds lead the planner there.
bool LogReader::has_logged_rows(pg::Connection& connection, const TablePart& part, const LogMark& mark,
                                std::int64_t after) {
  const pg::Rows bounds = pg::read(connection, Sql("SELECT pg_catalog.pg_get_partition_constraintdef(")
                                                   << pg::number(part.oid) << ")");
  const Sql is_in_part = bounds.is_null(0, 0) ? Sql("tableoid = ") << pg::number(part.oid)
                                              : Sql() << pg::Configured{bounds.view(0, 0)};
  return pg::read(connection,
                  Sql("SELECT logged.count = (SELECT count(*) FROM (SELECT FROM ")
                      << spec_.name << " WHERE " << is_in_part
                      << " LIMIT greatest(logged.count, 0) + 1) present) FROM (SELECT count(*) FILTER (WHERE "
                         "kind IN ('I', 'i')) - count(*) FILTER (WHERE kind IN ('D', 'd')) AS count FROM "
                      << log_.object() << " WHERE part = " << pg::number(part.oid) << " AND NOT "
                      << covers_sql(mark) << " AND position > " << pg::number(after) << ") logged")
      .flag(0, 0);
}

// This is one round trip, so the server never waits for the agent while it holds a lock. Nor does it wait for
// a standby. The role's transactions may be read-only by default.
std::int64_t LogReader::empty(pg::Connection& connection, const LogMark& mark) {
  const std::vector<pg::BinaryStatement> statements{
      {"BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE"},
      {"SELECT pg_catalog.set_config('synchronous_commit', 'local', true), "
       "pg_catalog.set_config('jit', 'off', true), pg_catalog.set_config('lock_timeout', '1s', true)"},
      {fmt::format("SELECT {}($1::pg_snapshot, $2::int8, $3::int8, $4::timestamptz)",
                   log_.object("_empty").quoted()),
       std::vector<unsigned>(4, pg::BinaryStatement::text_type),
       {mark.snapshot, std::to_string(mark.restored_upto), std::to_string(mark.clock), server_life_.started}},
      {"COMMIT"}};
  pg::Conversation(connection).send(statements);
  return pg::read(connection, Sql("SELECT ") << bytes_sql()).integer(0, 0);
}

}  // namespace rowcall::capture
