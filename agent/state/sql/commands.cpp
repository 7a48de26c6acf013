#include <fmt/core.h>

#include "agent/state/sql/refills.hpp"
#include "agent/state/sql/registration.hpp"
#include "agent/state/sql/run_commands.hpp"

// The commands that change a job or a sink as a whole.
namespace rowcall::state {
namespace {

constexpr auto command = Transaction::Mode::command;

void keep_former_name(Engine& state, std::int64_t job) {
  state.execute(
      "INSERT INTO former_names SELECT name, id, ?2 FROM jobs WHERE id = ?1 "
      "ON CONFLICT (name) DO UPDATE SET job = ?1",
      job, now());
}

}  // namespace

void forget_sink(Engine& state, std::int64_t sink) {
  // The backlog's trigger finds the job through the sink, so the runs and answers go first.
  state.execute("DELETE FROM runs WHERE sink = ?", sink);
  state.execute("DELETE FROM answers WHERE sink = ?", sink);
  if (const auto job = state.integer("DELETE FROM sinks WHERE id = ? RETURNING job", sink))
    trim_log(state, *job);
}

void Commands::renew_memory(const std::string& job, const std::string& sink, const std::string& key) {
  const std::optional<SavedJob> saved = store_.find_job(job);
  if (!saved || !saved->sinks.contains(sink)) return;
  const std::string value = std::to_string(new_epoch());
  Transaction transaction(state_, command, Scope::of_job(saved->id));
  put_memory(state_, saved->sinks.at(sink).id, key, value);
  transaction.commit();
}

void Commands::refill(const std::string& job, const std::string& sink, const std::string& table,
                      const std::vector<std::string>& keys) {
  if (!refill_later(job, sink, table, keys)) {
    throw Error(fmt::format(R"(job "{}" has not yet run with sink "{}")", job, sink),
                "start `rowcall run`, or reload it, first");
  }
  Transaction transaction(state_, command);
  state_.execute("UPDATE jobs SET command_revision = command_revision + 1 WHERE name = ?", job);
  transaction.commit();
}

bool Commands::refill_later(const std::string& job, const std::string& sink, const std::string& table,
                            const std::vector<std::string>& keys) {
  if (keys.empty()) return true;
  const std::optional<SavedJob> saved = store_.find_job(job);
  if (!saved || !saved->sinks.contains(sink)) return false;
  Refill refill{table};
  for (const std::string& key : std::set(keys.begin(), keys.end())) refill.rows.push_back({.row = key});
  Transaction transaction(state_, Scope::of_job(saved->id));
  // A table that no poll has listed yet is frozen, so its rows wait for that listing, which decides where it
  // starts.
  if (!saved->tables.contains(table)) {
    state_.execute("INSERT INTO tables (job, name, removed_at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                   saved->id, table, now());
  }
  add_refill(state_, saved->sinks.at(sink).id, refill);
  transaction.commit();
  return true;
}

bool Commands::set_paused(std::int64_t job, bool paused) {
  Transaction transaction(state_, command, Scope::of_job(job));
  const std::int64_t changed = state_.changes(
      "UPDATE jobs SET paused = ?1, catching_up = 1, command_revision = command_revision + 1 "
      "WHERE id = ?2 AND paused <> ?1",
      paused, job);
  if (changed > 0) state_.execute("UPDATE health SET grace_began = ? WHERE job = ?", now(), job);
  transaction.commit();
  return changed > 0;
}

bool Commands::set_sink_paused(std::int64_t job, std::int64_t sink, bool paused) {
  Transaction transaction(state_, command, Scope::of_job(job));
  const bool has_changed =
      state_.changes("UPDATE sinks SET paused = ?1 WHERE id = ?2 AND paused <> ?1", paused, sink) > 0;
  if (has_changed)
    state_.execute("UPDATE jobs SET command_revision = command_revision + 1 WHERE id = ?", job);
  transaction.commit();
  return has_changed;
}

SavedJob Commands::begin_reset(const JobConfig& job, bool new_ids) {
  Transaction transaction(state_, Transaction::Mode::command);
  const std::int64_t id = add_job(state_, job);
  register_job(state_, read_job(state_, job.name).value(), job, false);
  state_.execute("UPDATE jobs SET catching_up = 1, epoch = coalesce(?, epoch) WHERE id = ?",
                 new_ids ? std::optional(new_epoch()) : std::nullopt, id);
  SavedJob saved = read_job(state_, job.name).value();
  transaction.commit();
  return saved;
}

void Commands::end_reset(std::int64_t job) {
  Transaction transaction(state_, command, Scope::of_job(job));
  state_.execute(
      "UPDATE health SET state = 'ok', error = '', hint = '', caught_up_at = NULL, poll_time = 0, "
      "oldest_pid = NULL, oldest_since = NULL, grace_began = ?1, state_since = ?1 "
      "WHERE job = ?2 AND state = 'stopped'",
      now(), job);
  // A poll that was under way may have caught up with the old cursor.
  state_.execute("UPDATE jobs SET catching_up = 1, command_revision = command_revision + 1 WHERE id = ?",
                 job);
  transaction.commit();
}

bool Commands::rename_job(std::int64_t job, const std::string& name) {
  Transaction transaction(state_, command);
  // A reload before the rename has given the new name a cursor, which is worth nothing until it has fired.
  if (state_.integer("DELETE FROM jobs WHERE name = ? RETURNING next_number", name) > 1) return false;
  keep_former_name(state_, job);
  state_.execute("DELETE FROM former_names WHERE name = ?", name);
  state_.execute("UPDATE jobs SET name = ? WHERE id = ?", name, job);
  transaction.commit();
  return true;
}

void Commands::forget(std::int64_t job, std::optional<std::int64_t> only_sink) {
  delete_runs(state_,
              state_.integers("SELECT id FROM sinks WHERE coalesce(id = ?2, job = ?1)", job, only_sink));
  Transaction transaction(state_, command);
  if (only_sink) forget_sink(state_, *only_sink);
  // A host that is down may still have the job. The one configuration of a file has been seen to lack it.
  if (!only_sink && state_.is_remote()) {
    keep_former_name(state_, job);
    state_.execute("UPDATE former_names SET job = NULL, time = ? WHERE job = ?", now(), job);
  }
  if (!only_sink) state_.execute("DELETE FROM jobs WHERE id = ?", job);
  transaction.commit();
}

bool Commands::free_name(const std::string& name) {
  Transaction transaction(state_, command);
  const bool was_kept = state_.changes("DELETE FROM former_names WHERE name = ?", name) > 0;
  transaction.commit();
  return was_kept;
}

}  // namespace rowcall::state
