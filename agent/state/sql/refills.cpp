#include "agent/state/sql/refills.hpp"

#include <utility>

#include "agent/state/codecs/compression.hpp"
#include "agent/state/codecs/varint.hpp"
#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/copied_rows.hpp"
#include "agent/state/sql/cursor_store.hpp"
#include "agent/state/sql/table_names.hpp"
#include "cursor/source.hpp"

namespace rowcall::state {
namespace {

constexpr std::size_t rows_per_page = 1000;
constexpr std::size_t bytes_per_page = std::size_t{1} << 20;

void put_row(std::string& bytes, const RefillRow& row) {
  put(bytes, static_cast<std::uint64_t>(row.held));
  put(bytes, row.row);
}

void insert_pages(Engine& state, std::span<const std::int64_t> sinks, std::int64_t table,
                  std::span<const RefillRow> rows, const Refill& of) {
  do {
    std::string bytes;
    std::size_t count = 0;
    while (count < std::min(rows.size(), rows_per_page) && bytes.size() < bytes_per_page)
      put_row(bytes, rows[count++]);
    const std::string frame = compress_text(bytes, Packing::quick);
    for (const std::int64_t sink : sinks) {
      state.execute(
          "INSERT INTO refills (sink, source, due, count, size, rows, after, is_replay) VALUES (?, ?, ?, ?, "
          "?, ?, ?, ?)",
          sink, table, of.due, count, bytes.size(), Blob{frame}, Blob{of.after}, of.is_replay);
    }
    rows = rows.subspan(count);
  } while (!rows.empty());
}

std::vector<RefillRow> decode_page(const Engine& state, std::string_view frame, std::size_t size) {
  const std::unique_ptr<char[]> bytes = decompress_text(frame, size);
  if (!bytes) throw state.damaged("a refill cannot be read");
  std::vector<RefillRow> rows;
  for (std::string_view rest(bytes.get(), size); !rest.empty();)
    rows.push_back({take_enum(rest, RefillRow::Held::if_gone), std::string(take_view(rest))});
  return rows;
}

}  // namespace

void add_refill(Engine& state, std::int64_t sink, const Refill& refill) {
  const auto table = table_named(state, job_of_sink(state, sink), refill.table);
  if (!table) return;
  // One pass from the table's start does all that another would.
  if (refill.is_of_whole_table() && refill.after.empty())
    state.execute("DELETE FROM refills WHERE sink = ? AND source = ? AND count = 0", sink, table->id);
  insert_pages(state, std::array{sink}, table->id, refill.rows, refill);
}

void edit_refills(Engine& state, const RefillEdit& edit) {
  for (const Refill& taken : edit.taken) {
    std::string bytes;
    for (const RefillRow& row : taken.rows) put_row(bytes, row);
    const std::string frame = taken.rows.empty() ? "" : compress_text(bytes, Packing::quick);
    const std::int64_t found =
        taken.rows.empty() ? state.changes("DELETE FROM refills WHERE id = ?", taken.id)
                           : state.changes("UPDATE refills SET count = ?, size = ?, rows = ? WHERE id = ?",
                                           taken.rows.size(), bytes.size(), Blob{frame}, taken.id);
    if (found == 0 && taken.is_replay) throw Superseded();
  }
  for (const Refill& refill : edit.added) add_refill(state, edit.sink, refill);
}

bool add_quiet_rows(Engine& state, std::int64_t table, std::span<const RefillRow> rows) {
  const std::vector<std::int64_t> sinks = state.integers(
      "SELECT s.id FROM sinks s JOIN tables t ON t.job = s.job WHERE t.id = ? AND holds = ? AND reads_answer "
      "= 0",
      table, SinkHolds::latest);
  if (!sinks.empty()) insert_pages(state, sinks, table, rows, {});
  return !sinks.empty();
}

void add_rows_of_copy(Engine& state, std::int64_t table) {
  std::vector<RefillRow> rows;
  std::size_t bytes = 0;
  CopiedRows(state, table).for_each([&](const RowView& row) {
    if (row.json.empty()) return;
    rows.push_back({RefillRow::Held::if_gone, std::string(row.json)});
    if ((bytes += row.json.size()) < bytes_per_page) return;
    add_quiet_rows(state, table, std::exchange(rows, {}));
    bytes = 0;
  });
  if (!rows.empty()) add_quiet_rows(state, table, rows);
  const auto progress = SqlCursorStore(state, table).load().progress;
  if (!progress) return;
  const std::vector<std::string> key = SourceStatus::of(*progress).key;
  const std::string former_key = Json(Json::Array(key.begin(), key.end())).dump();
  state.execute("UPDATE refills SET after = ? WHERE source = ? AND count > 0 AND length(after) = 0",
                Blob{former_key}, table);
}

DueRefills read_due_refills(Engine& state, std::int64_t sink, Time time, std::size_t rows) {
  DueRefills due;
  const auto add_due = [&](bool is_replay) {
    std::size_t bytes = 0;
    for (auto row =
             state.scan("SELECT r.id, name, due, size, rows, after FROM refills r JOIN tables t ON t.id = "
                        "source WHERE sink = ? AND is_replay = ? AND removed_at IS NULL ORDER BY due, r.id",
                        sink, is_replay);
         rows > 0 && bytes < 4 * bytes_per_page && row.next(); bytes += row.integer(3)) {
      if (row.time(2) > time) {
        due.next_due = row.time(2);
        break;
      }
      Refill refill{row.text(1),    decode_page(state, row.view(4), row.integer(3)),
                    row.text(5),    row.time(2),
                    row.integer(0), is_replay};
      if (!due.refills.empty() && (refill.is_of_whole_table() || refill.table != due.refills[0].table ||
                                   refill.after != due.refills[0].after))
        break;
      rows -= refill.is_of_whole_table() ? rows : std::min(rows, refill.rows.size());
      due.refills.push_back(std::move(refill));
    }
  };
  due.has_any = state.integer("SELECT 1 FROM refills WHERE sink = ? LIMIT 1", sink).has_value();
  if (due.has_any) add_due(false);
  if (due.has_any && due.refills.empty()) add_due(true);
  return due;
}

bool JobStore::queue_replay(const std::vector<std::int64_t>& sinks, const Refill& rows,
                            std::int64_t cancelled_replays) {
  Transaction transaction(state_, Scope::of_job(job_));
  // A service wakes the sinks of a job whose ids have moved on.
  if (state_.changes("UPDATE jobs SET next_number = next_number + 1 WHERE id = ? AND cancelled_replays = ?",
                     job_, cancelled_replays) == 0)
    return false;
  for (const std::int64_t sink : sinks) add_refill(state_, sink, rows);
  state_.announce_events();
  transaction.commit(true);
  return true;
}

std::int64_t JobStore::replay_bytes() {
  return state_
      .integer(
          "SELECT CAST(sum(size) AS int8) FROM refills JOIN sinks s ON s.id = sink WHERE job = ? AND "
          "is_replay = 1",
          job_)
      .value_or(0);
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
