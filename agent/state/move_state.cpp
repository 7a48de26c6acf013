#include "agent/state/move_state.hpp"

#include <fmt/format.h>

#include <array>

#include "agent/config/alerts.hpp"
#include "agent/state/postgres/migrate.hpp"
#include "agent/state/sql/backend.hpp"
#include "agent/state/sqlite/file.hpp"

namespace rowcall::state {
namespace {

// A table comes after those that it refers to.
constexpr std::array moved_tables{
    "jobs",         "health",           "tables",   "spans",           "buckets",
    "blocks",       "bucket_blocks",    "log",      "sinks",           "runs",
    "answers",      "timers",           "memories", "writes",          "written_rows",
    "cause_rows",   "idempotency_keys", "episodes", "listed_patterns", "history",
    "job_settings", "former_names",     "refills",  "former_tables"};

// What the schema's triggers would have counted, for one job.
constexpr std::array recounts{
    "UPDATE jobs SET backlog_bytes = (SELECT coalesce(sum(bytes), 0) FROM log WHERE job = ?1) WHERE id = ?1",
    "UPDATE held_bytes h SET run_bytes = (SELECT coalesce(sum(size), 0) FROM runs WHERE sink = h.sink), "
    "answer_bytes = (SELECT coalesce(sum(coalesce(length(answer), 0) + 20), 0) FROM answers WHERE sink = "
    "h.sink) "
    "WHERE sink IN (SELECT id FROM sinks WHERE job = ?)",
    "UPDATE history_room SET bytes = bytes + "
    "(SELECT coalesce(sum(h.bytes), 0) FROM history h JOIN sinks s ON s.id = sink WHERE job = ?)"};

using NewIds = std::map<std::int64_t, std::int64_t>;

class Move {
 public:
  Move(File& file, Postgres& server, const RenumberEpisodes& renumber, const std::vector<std::int64_t>& jobs)
      : file_(file), server_(server), renumber_(renumber) {
    // The target may have other jobs, so these get ids of its own.
    for (const auto& [table, job] : {std::pair{"jobs", "id"}, {"tables", "job"}, {"sinks", "job"}}) {
      const auto old_ids = file_.integers(
          fmt::format("SELECT id FROM {} WHERE {} IN ({}) ORDER BY id", table, job, fmt::join(jobs, ",")));
      const auto new_ids = server_.integers(
          fmt::format("SELECT nextval('{}_id_seq') FROM generate_series(1, ?)", table), old_ids.size());
      for (std::size_t index = 0; index < old_ids.size(); ++index)
        ids_[table][old_ids[index]] = new_ids[index];
    }
  }

  void copy(const std::string& table) {
    const std::vector<Column> columns = columns_of(table);
    std::vector<std::string_view> names;
    std::vector<std::string_view> target_names;
    for (const Column& column : columns) {
      names.push_back(column.name);
      target_names.push_back(column.name == "xmin" ? "row_xmin" : names.back());
    }
    const std::string insert =
        fmt::format("INSERT INTO {} ({}) VALUES ({}){}", table, fmt::join(target_names, ","),
                    fmt::join(std::vector(names.size(), '?'), ","),
                    table == "former_names" ? " ON CONFLICT DO NOTHING" : "");
    // A scan of the table itself goes by its ids, whose order timers and chunks keep that way.
    for (auto row = file_.query(fmt::format("SELECT {} FROM {} NOT INDEXED", fmt::join(names, ","), table));
         row.next();) {
      std::string episodes;
      std::vector<Bound> values;
      values.reserve(columns.size());
      for (const Column& column : columns)
        values.push_back(value_of(row, static_cast<int>(values.size()), column));
      if (belongs_to_a_job_left_out(columns, values)) continue;
      if (table == "episodes") values.back().bytes = episodes = renumber_(values.back().bytes, ids_["jobs"]);
      server_.run(insert, values);
    }
  }

  void recount() {
    for (const char* statement : recounts) {
      for (const auto& [old_id, id] : ids_["jobs"]) server_.execute(statement, id);
    }
  }

 private:
  struct Column {
    std::string name;
    bool is_integer = false;
    const NewIds* ids = nullptr;
  };

  // Leaves out what the target gives or counts by itself.
  std::vector<Column> columns_of(const std::string& table) {
    const std::map<std::string, std::string> refers_to{
        {"id", table}, {"job", "jobs"}, {"source", "tables"}, {"sink", "sinks"}, {"first_sink", "sinks"}};
    std::vector<Column> columns;
    for (auto row = file_.query("SELECT name, type = 'INTEGER' FROM pragma_table_info(?) "
                                "WHERE name NOT IN ('owner', 'backlog_bytes', 'run_bytes', 'answer_bytes')",
                                table);
         row.next();) {
      Column column{row.text(0), row.integer(1) != 0};
      if (const auto other = refers_to.find(column.name); other != refers_to.end()) {
        if (column.name == "id" && table != "jobs" && table != "tables" && table != "sinks") continue;
        column.ids = &ids_[other->second];
      }
      columns.push_back(std::move(column));
    }
    return columns;
  }

  static bool belongs_to_a_job_left_out(const std::vector<Column>& columns,
                                        const std::vector<Bound>& values) {
    const auto owner =
        std::ranges::find_if(columns, [](const Column& column) { return column.ids != nullptr; });
    return values.at(owner - columns.begin()).number == 0;
  }

  static Bound value_of(const Query& row, int index, const Column& column) {
    Bound value = column.is_integer ? Bound(row.integer(index)) : Bound(row.view(index));
    value.is_null = row.is_null(index);
    if (column.ids == nullptr || value.is_null) return value;
    // A first step may have been forgotten, and no row has the id 0.
    const auto id = column.ids->find(value.number);
    return Bound(id != column.ids->end() ? id->second : 0);
  }

  File& file_;
  Postgres& server_;
  const RenumberEpisodes& renumber_;
  std::map<std::string, NewIds> ids_;  // By table.
};

// Refuses jobs that the target has. Its alerts to a sink are kept, and tell anew of moved jobs that are
// unwell.
std::vector<std::int64_t> jobs_to_move(File& file, Postgres& server) {
  std::vector<std::int64_t> ids;
  for (auto job = file.query("SELECT name, epoch, id FROM jobs ORDER BY id"); job.next();) {
    const auto epoch = server.integer("SELECT epoch FROM jobs WHERE name = ?", job.view(0));
    if (!epoch) ids.push_back(job.integer(2));
    if (!epoch || is_alert_job(job.text(0))) continue;
    throw Failure(fmt::format("the state in {} has job \"{}\" already, so nothing is moved",
                              server.location(), job.view(0)),
                  epoch == job.integer(1) ? "it came from this file, whose move was completed"
                                          : "to replace it, take it out of every agent's configuration and "
                                            "`rowcall forget` it; or choose another schema");
  }
  return ids;
}

}  // namespace

std::vector<std::string> move_state(const std::filesystem::path& path, const StateSchema& target,
                                    const RenumberEpisodes& renumber) {
  const std::unique_ptr<File> file = File::open(path);
  file->verify();
  Postgres server(target);
  migrate(server);

  // No command may add to the file meanwhile. The new rows concern no agent until they are committed.
  const Transaction source(*file, all_jobs);
  Transaction transaction(server, Transaction::Mode::command, {Scope::Kind::nobody});
  Move move(*file, server, renumber, jobs_to_move(*file, server));
  server.execute("SET LOCAL rowcall.is_moving = on");
  for (const char* table : moved_tables) move.copy(table);
  move.recount();
  // This waits for the server, which would otherwise commit a move that has been interrupted.
  server.changes("SET LOCAL rowcall.is_moving = off");
  std::vector<std::string> names;
  for (const auto& [id, job] : read_jobs(*file)) names.push_back(job.name);
  transaction.commit();
  return names;
}

}  // namespace rowcall::state
