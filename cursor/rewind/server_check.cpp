#include "cursor/rewind/server_check.hpp"

#include <fmt/core.h>

#include "core/log.hpp"
#include "cursor/compare/span_chain.hpp"
#include "cursor/read/observation.hpp"
#include "cursor/read/row_sql.hpp"
#include "cursor/watermark/cursor_scan.hpp"

namespace rowcall {
namespace {

using Sightings = std::vector<std::vector<RowSighting>>;

// Rows that are edited often would otherwise never be found as they were.
constexpr Duration witness_lifetime = std::chrono::minutes(1);

bool are_old(const ServerHistory& history) {
  return std::chrono::abs(now() - history.witnesses_read) > witness_lifetime;
}

std::string columns_hashed(const TableShape& shape) {
  return fmt::format("{} {}", shape.catalog_version, shape.columns.size());
}

// Reads the rows at these witnesses' positions, and with them the server's state.
Sightings read_witnesses(PollContext& poll, ServerReader& reader, const std::vector<Witness*>& witnesses,
                         ServerState& server) try {
  const std::vector<Column> order = span_order(poll);
  pg::Sql lookups("SELECT -1, '', ''");
  for (std::size_t index = 0; index < witnesses.size(); ++index) {
    const std::vector<std::string>& values = witnesses[index]->position.values;
    lookups << " UNION ALL (SELECT " << pg::number(index) << "::int, " << row_identity_sql(poll.shape)
            << " FROM " << poll.spec.name << " WHERE true";
    for (std::size_t place = 0; place < std::min(order.size(), values.size()); ++place)
      lookups << " AND " << compare_sql(order[place], "=", values[place]);
    // A position that is only a cursor value may have any number of rows.
    lookups << " LIMIT 8)";
  }
  const auto rows =
      pg::read(poll.connection, pg::Sql("SELECT ") << reader.columns() << ", s.* FROM (" << lookups << ") s",
               access_for(poll.spec));
  server = ServerReader::parse(rows);
  Sightings found(witnesses.size());
  constexpr int first = ServerReader::column_count;
  for (int row = 0; row < rows.size(); ++row) {
    if (const std::int64_t index = rows.integer(row, first); index >= 0)
      found[index].push_back({rows.text(row, first + 2), rows.text(row, first + 1)});
  }
  return found;
} catch (const pg::Failure& failure) {
  if (witnesses.empty() || !may_come_from_a_value(failure)) throw;
  // The server cannot hash one of the rows, so these witnesses go by their place in the log alone.
  read_witnesses(poll, reader, {}, server);
  return Sightings(witnesses.size());
}

// Whether the table has rows that may have been there before the job started.
bool may_hold_history(const PollContext& poll) {
  const std::optional<CursorProgress>& cursor = poll.progress.cursor;
  if (cursor ? !cursor->base : !poll.progress.sweep.last_listed_key) return false;
  pg::Sql sql = pg::Sql("SELECT FROM ") << poll.spec.name;
  if (cursor) sql << " WHERE " << compare_sql(*poll.shape.cursor, "<=", *cursor->base);
  return !pg::read(poll.connection, sql << " LIMIT 1", access_for(poll.spec)).empty();
}

std::string lowest_of(const PollContext& poll, const std::vector<std::string>& values) {
  const CursorOrder order = rank_values(poll.connection, span_order(poll)[0], {values.begin(), values.end()});
  return *std::ranges::min_element(values, {},
                                   [&](const std::string& value) { return order.ranks.at(value); });
}

// Makes the job take again whatever the lost witnesses stood for, unless rows from before its start would
// fire too. Then it sets `reset_to`.
void go_back(PollContext& poll, std::size_t survivors) {
  const std::optional<CursorProgress>& cursor = poll.progress.cursor;
  ServerHistory& history = poll.progress.server;
  std::vector<Witness>& witnesses = history.witnesses;
  if (survivors == witnesses.size() || poll.progress.copy) return;
  const Column column = span_order(poll)[0];
  Position sure;
  if (survivors == 0) {
    // Timestamps are not drawn a second time, so their witnesses are only a precaution.
    if (column.kind == CursorKind::timestamp || column.kind == CursorKind::timestamptz) return;
    if (may_hold_history(poll)) history.reset_to = "beginning";
  } else {
    Witness& last = witnesses[survivors - 1];
    sure = last.frontier.value_or(last.position);
    std::vector<std::string> values;
    for (const Witness& lost : std::span(witnesses).subspan(survivors))
      values.insert(values.end(), lost.lowest.begin(), lost.lowest.end());
    if (!values.empty()) {
      const std::string lowest = last.lowest.emplace_back(lowest_of(poll, values));
      const CursorValue last_old = cursor ? cursor->base : poll.progress.sweep.last_listed_key;
      const CursorOrder order = rank_values(poll.connection, column, {lowest, last_old, sure.first_value()});
      const bool is_integer = column.kind == CursorKind::integer;
      if (!cursor || !order.below(sure.first_value(), lowest))
        sure = is_integer ? Position::at(std::to_string(std::stoll(lowest) - 1)) : Position::at(lowest, true);
      if (!order.below(last_old, lowest))
        history.reset_to = cursor && is_integer ? sure.values[0] : "beginning";
    }
    last.frontier = sure;
  }
  if (history.reset_to) return;
  witnesses.resize(survivors);
  CursorScan::go_back_to(poll, sure);
  log::write(
      log::Level::warn, {},
      fmt::format("the server has gone back and may have lost commits; the rows of {} {} are read again",
                  poll.spec.name.text(), survivors == 0 ? "from its beginning" : "from " + sure.values[0]),
      "some of them may fire a second time, under new ids");
}

// An older copy of the server that has since run past all that the job saw looks just like an edit.
void note_doubt(PollContext& poll, const Sightings& found) {
  ServerHistory& history = poll.progress.server;
  if (found.empty() || found.back().empty() || history.doubted_from || poll.progress.copy) return;
  const Witness& newest = history.witnesses.back();
  const auto kind = span_order(poll)[0].kind;
  if (newest.latest.hash.empty() ||
      std::ranges::count(found.back(), newest.latest.hash, &RowSighting::hash) > 0 ||
      kind == CursorKind::timestamp || kind == CursorKind::timestamptz) {
    return;
  }
  const std::size_t survivors = history.count_survivors(found, 0);
  const bool has_value = survivors > 0 && poll.progress.cursor && poll.shape.cursor_is_unique &&
                         std::ranges::all_of(std::span(history.witnesses).subspan(survivors),
                                             [](const Witness& each) { return each.lowest.empty(); });
  history.doubted_from = has_value ? history.witnesses[survivors - 1].position.values[0] : "beginning";
  log::write(log::Level::warn, {},
             fmt::format("the server has restarted, and the newest row of {} has changed meanwhile",
                         poll.spec.name.text()),
             "if that was no edit but a restore, `rowcall status` shows how to read the rows again");
}

Stopped gone_back(const PollContext& poll) {
  return Stopped(
      fmt::format("the server or the table has gone back, and the new rows of {} cannot be told from those "
                  "that were there at the job's start",
                  poll.spec.name.text()),
      fmt::format("`rowcall reset JOB --to {}` loses no row, but sends old ones too",
                  *poll.progress.server.reset_to));
}

}  // namespace

Generator<Batch> check_server(PollContext& poll, ServerReader& reader, bool keys_may_repeat) {
  using Kind = ServerHistory::Finding::Kind;
  ServerHistory& history = poll.progress.server;
  if (history.reset_to) throw gone_back(poll);
  if (!history.is_of(poll.server) ? !poll.server.standby : history.needs_details(poll.server))
    reader.read_details(poll.connection, poll.server);
  ServerHistory::Finding finding = history.compare(poll.server, true);
  if (finding.kind == Kind::behind) {
    throw ServerBehind(
        "polling waits, since the server is a standby that is behind what the job has already read",
        "it goes on when the standby has caught up or is promoted, or a primary is back; nothing is lost "
        "meanwhile");
  }

  if (keys_may_repeat) finding = {Kind::restarted, 0};
  if (finding.kind == Kind::restarted) {
    std::vector<Witness*> all;
    for (Witness& witness : history.witnesses) all.push_back(&witness);
    ServerState later;
    const Sightings found = read_witnesses(poll, reader, all, later);
    // A dump that is loaded into a new server gives every row a new xmin.
    for (std::size_t index = 0; index < found.size() && !history.is_of(poll.server); ++index)
      history.witnesses[index].latest.xmin.clear();
    if (finding.kept_wal == ServerHistory::everything &&
        history.is_contradicted_by(found, history.hashed_columns == columns_hashed(poll.shape))) {
      finding.kept_wal = 0;
    }
    if (finding.kept_wal == ServerHistory::everything) note_doubt(poll, found);
    go_back(poll, history.count_survivors(found, finding.kept_wal));
    if (history.reset_to) {
      poll.must_last = true;
      co_yield poll.commit();
      throw gone_back(poll);
    }
  }

  const bool went_back = finding.kept_wal != ServerHistory::everything;
  const bool is_new = !history.is_of(poll.server);
  history.adopt(poll.server, went_back);
  if (is_new && poll.progress.cursor && !poll.spec.keeps_copy) {
    const CursorProgress& cursor = *poll.progress.cursor;
    history.add_witness({cursor.frontier.before ? Position::at(cursor.base) : cursor.frontier});
  }
  if (!went_back) co_return;
  // Rows may have gone, or come back, anywhere.
  poll.progress.sweep.start_over();
  history.witnesses_read = {};
  poll.server_went_back = true;
  if (poll.progress.copy) poll.progress.copy->swept = {};
  if (poll.progress.cursor) poll.progress.cursor->evidence = {};
}

bool witnesses_need_reading(const PollContext& poll) {
  const ServerHistory& history = poll.progress.server;
  if (std::ranges::count(history.witnesses, false, &Witness::was_read) > 0) return true;
  return !history.witnesses.empty() && history.witnesses.back().horizon != poll.server.xmin &&
         are_old(history);
}

void note_reading(PollContext& poll, ServerReader& reader) {
  ServerHistory& history = poll.progress.server;
  const bool are_stale = are_old(history);
  std::vector<Witness*> wanted;
  for (Witness& witness : history.witnesses) {
    if (are_stale || !witness.was_read) wanted.push_back(&witness);
  }
  for (Witness& witness : history.witnesses) {
    if (witness.lowest.size() > 1) witness.lowest = {lowest_of(poll, witness.lowest)};
  }
  ServerState server;
  const Sightings found = read_witnesses(poll, reader, wanted, server);
  history.note_read(server);
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    Witness& witness = *wanted[index];
    if (!std::exchange(witness.was_read, true)) witness.wal = server.wal;
    if (found[index].empty()) continue;
    witness.latest = found[index][0];
    // Only a row that is alone at its position can show that it was replaced.
    if (found[index].size() > 1) witness.latest.xmin.clear();
    witness.horizon = server.xmin;
    if (witness.first_hash.empty()) witness.first_hash = witness.latest.hash;
  }
  if (!are_stale) return;
  history.witnesses_read = now();
  history.hashed_columns = columns_hashed(poll.shape);
}

}  // namespace rowcall
