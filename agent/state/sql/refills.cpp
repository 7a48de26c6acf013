#include "agent/state/sql/refills.hpp"

#include "agent/state/codecs/compression.hpp"
#include "agent/state/codecs/varint.hpp"
#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/table_names.hpp"

namespace rowcall::state {
namespace {

constexpr std::size_t rows_per_page = 1000;
constexpr std::size_t bytes_per_page = std::size_t{1} << 20;

void insert_pages(Engine& state, std::span<const std::int64_t> sinks, std::int64_t table,
                  std::span<const RefillRow> rows, std::string_view after, Time due) {
  do {
    std::string bytes;
    std::size_t count = 0;
    for (; count < std::min(rows.size(), rows_per_page) && bytes.size() < bytes_per_page; ++count) {
      put(bytes, static_cast<std::uint64_t>(rows[count].held));
      put(bytes, rows[count].row);
    }
    const std::string frame = compress_text(bytes, Packing::quick);
    for (const std::int64_t sink : sinks) {
      state.execute(
          "INSERT INTO refills (sink, source, due, count, size, rows, after) VALUES (?, ?, ?, ?, ?, ?, ?)",
          sink, table, due, count, bytes.size(), Blob{frame}, Blob{after});
    }
    rows = rows.subspan(count);
  } while (!rows.empty());
}

std::vector<RefillRow> decode_page(const Engine& state, std::string_view frame, std::size_t size) {
  const std::unique_ptr<char[]> bytes = decompress_text(frame, size);
  if (!bytes) throw state.damaged("a refill cannot be read");
  std::vector<RefillRow> rows;
  for (std::string_view rest(bytes.get(), size); !rest.empty();)
    rows.push_back({take_enum(rest, RefillRow::Held::nothing), std::string(take_view(rest))});
  return rows;
}

}  // namespace

void add_refill(Engine& state, std::int64_t sink, const Refill& refill) {
  const auto table = table_named(state, job_of_sink(state, sink), refill.table);
  if (!table) return;
  // One pass from the table's start does all that another would.
  if (refill.is_of_whole_table() && refill.after.empty())
    state.execute("DELETE FROM refills WHERE sink = ? AND source = ? AND count = 0", sink, table->id);
  insert_pages(state, std::array{sink}, table->id, refill.rows, refill.after, refill.due);
}

bool add_quiet_rows(Engine& state, std::int64_t table, std::span<const RefillRow> rows) {
  const std::vector<std::int64_t> sinks = state.integers(
      "SELECT s.id FROM sinks s JOIN tables t ON t.job = s.job WHERE t.id = ? AND holds = ? AND reads_answer "
      "= 0",
      table, SinkHolds::latest);
  if (!sinks.empty()) insert_pages(state, sinks, table, rows, "", Time());
  return !sinks.empty();
}

DueRefills read_due_refills(Engine& state, std::int64_t sink, Time time, std::size_t rows) {
  DueRefills due;
  std::size_t bytes = 0;
  for (auto row =
           state.scan("SELECT r.id, name, due, size, rows, after FROM refills r JOIN tables t ON t.id = "
                      "source WHERE sink = ? AND removed_at IS NULL ORDER BY due, r.id",
                      sink);
       rows > 0 && bytes < 4 * bytes_per_page && row.next(); bytes += row.integer(3)) {
    if (row.time(2) > time) {
      due.next_due = row.time(2);
      break;
    }
    Refill refill{row.text(1), decode_page(state, row.view(4), row.integer(3)), row.text(5), row.time(2),
                  row.integer(0)};
    if (!due.refills.empty() && (refill.is_of_whole_table() || refill.table != due.refills[0].table)) break;
    rows -= refill.is_of_whole_table() ? rows : std::min(rows, refill.rows.size());
    due.refills.push_back(std::move(refill));
  }
  return due;
}

void pass_hidden_events(Engine& state, std::int64_t job, std::span<const Event* const> logged) {
  std::map<std::int64_t, SinkPlace> moved;
  for (auto sink = state.query("SELECT " PLACE_COLUMNS ", s.id, s.name, log_end FROM sinks s "
                               "JOIN jobs j ON j.id = s.job WHERE j.id = ?",
                               job);
       sink.next();) {
    const SinkPlace before = place_in(sink);
    SinkPlace place = before;
    std::int64_t position = sink.integer(place_column_count + 2) - std::ssize(logged);
    for (const Event* event : logged) {
      if (event->is_hidden_from(sink.view(place_column_count + 1))) place.pass(position);
      ++position;
    }
    if (place != before) moved[sink.integer(place_column_count)] = std::move(place);
  }
  for (const auto& [sink, place] : moved) write_place(state, sink, place);
}

}  // namespace rowcall::state
