#include "agent/state/sql/registration.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/overtaking.hpp"
#include "agent/state/sql/refills.hpp"
#include "agent/state/sql/steps.hpp"
#include "agent/state/sql/table_names.hpp"

namespace rowcall::state {
namespace {

void register_steps(Engine& state, const SavedJob& saved, const JobConfig& job) {
  for (const auto& sink : job.sinks) {
    const SavedJob::Part& part = saved.sinks.at(sink->name);
    const auto first = sink->after.empty() ? std::nullopt : std::optional(saved.sinks.at(sink->after).id);
    if (part.first_sink != first) set_first_sink(state, part.id, first);
    if (part.reads_answer != sink->reads_answer)
      state.execute("UPDATE sinks SET reads_answer = ? WHERE id = ?", sink->reads_answer, part.id);
  }
}

SinkHolds what_it_holds(const JobConfig& job, const SinkConfig& sink) {
  if (sink.latest) return SinkHolds::latest;
  return std::ranges::any_of(job.tables, &TableSpec::follows_rows) ? SinkHolds::changes : SinkHolds::events;
}

// The log has kept its events, but not all that has changed for it without one.
void thaw_sink(Engine& state, const SavedJob& saved, const JobConfig& job, const SinkConfig& sink) {
  const std::int64_t id = saved.sinks.at(sink.name).id;
  state.execute("UPDATE sinks SET removed_at = NULL WHERE id = ?", id);
  if (!sink.takes_refills() || std::ranges::none_of(job.tables, &TableSpec::follows_rows)) return;
  for (const auto& [name, table] : saved.tables) add_refill(state, id, {name});
}

void insert_job(Engine& state, const std::string& name) {
  state.execute("INSERT INTO jobs (name, epoch) VALUES (?, ?)", name, new_epoch());
}

// A new name takes over from one that has just left the job, so the poller sees that the table was changed.
void register_tables(Engine& state, const SavedJob& saved, const JobConfig& job, bool freezes) {
  std::set<std::int64_t> left;
  for (const auto& [name, table] : saved.tables) {
    if (!table.removed && !find_table(job.tables, name)) left.insert(table.id);
  }
  for (const TableSpec& table : job.tables) {
    const std::string name = table.name.text();
    if (table.pattern) {
      // Its tables are registered when a poll lists them.
      if (std::ranges::count(read_listed_patterns(state, saved.id), *table.pattern) == 0)
        state.execute("UPDATE jobs SET catching_up = 1 WHERE id = ?", saved.id);
    } else if (const auto known = saved.tables.find(name); known != saved.tables.end()) {
      if (known->second.removed)
        state.execute("UPDATE tables SET removed_at = NULL WHERE id = ?", known->second.id);
    } else if (!left.empty()) {
      rename_table(state, left.extract(left.begin()).value(), name);
    } else {
      state.execute("INSERT INTO tables (job, name) VALUES (?, ?)", saved.id, name);
      state.execute("UPDATE jobs SET catching_up = 1 WHERE id = ?", saved.id);
    }
  }
  if (!freezes) return;
  if (!has_patterns(job.tables)) state.execute("DELETE FROM listed_patterns WHERE job = ?", saved.id);
  for (const std::int64_t id : left)
    state.execute("UPDATE tables SET removed_at = ? WHERE id = ?", now(), id);
}

}  // namespace

std::int64_t new_epoch() {
  std::random_device random;
  return std::uniform_int_distribution<std::int64_t>(INT64_MIN)(random);
}

std::vector<std::shared_ptr<const JobConfig>> jobs_to_run(const Config& config,
                                                          const std::vector<std::string>& only) {
  std::vector<std::shared_ptr<const JobConfig>> jobs = config.jobs;
  std::erase_if(jobs,
                [&](const auto& job) { return !only.empty() && std::ranges::count(only, job->name) == 0; });
  jobs.insert(jobs.end(), config.alert_jobs.begin(), config.alert_jobs.end());
  return jobs;
}

void refuse_former_names(Engine& state, const Config& config) {
  std::set<std::string_view> configured;
  for (const auto& job : config.jobs) configured.insert(job->name);
  for (auto row = state.query("SELECT f.name, j.name FROM former_names f LEFT JOIN jobs j ON j.id = f.job "
                              "WHERE f.name NOT IN (SELECT name FROM jobs)");
       row.next();) {
    const std::string name = row.text(0);
    if (!configured.contains(name)) continue;
    const std::string anew = fmt::format("for a new job of that name, run `rowcall forget {}` first", name);
    if (row.is_null(1)) {
      throw Failure(fmt::format("job \"{}\" has been forgotten, and this configuration still has it", name),
                    "take it out; " + anew);
    }
    throw Failure(
        fmt::format(R"(job "{}" has been renamed to "{}", and this configuration still has the old name)",
                    name, row.view(1)),
        "give it the new name here too; " + anew);
  }
}

JobsById add_jobs(Engine& state, std::span<const std::shared_ptr<const JobConfig>> jobs) {
  std::map<std::string, std::int64_t> ids;
  std::map<std::string, std::int64_t> former_ids;
  auto former = state.query("SELECT name, job FROM former_names");
  const auto read_ids = [&] {
    for (auto rows = state.query("SELECT name, id FROM jobs"); rows.next();)
      ids[rows.text(0)] = rows.integer(1);
  };
  read_ids();
  while (former.next()) former_ids[former.text(0)] = former.integer(1);
  for (const auto& job : jobs) {
    if (!ids.contains(job->name) && !former_ids.contains(job->name)) insert_job(state, job->name);
  }
  read_ids();
  JobsById by_id;
  for (const auto& job : jobs) {
    if (ids.contains(job->name)) {
      by_id[ids.at(job->name)] = job;
    } else if (const std::int64_t renamed = former_ids.at(job->name); renamed != 0) {
      by_id.emplace(renamed, job);
    }
  }
  return by_id;
}

SavedJobs read_as_configured(Engine& state, const JobsById& jobs) {
  SavedJobs saved;
  for (auto& [name, job] : read_saved_jobs(state))
    saved[jobs.contains(job.id) ? jobs.at(job.id)->name : name] = std::move(job);
  return saved;
}

std::int64_t add_job(Engine& state, const JobConfig& job) {
  const Config alone{.jobs = {std::make_shared<JobConfig>(job)}};
  refuse_former_names(state, alone);
  return add_jobs(state, alone.jobs).begin()->first;
}

void register_job(Engine& state, const SavedJob& saved, const JobConfig& job, bool freezes) {
  if (saved.removed)
    state.execute("UPDATE jobs SET removed_at = NULL, catching_up = 1 WHERE id = ?", saved.id);
  register_tables(state, saved, job, freezes);
  for (const auto& sink : job.sinks) {
    const auto known = saved.sinks.find(sink->name);
    const SinkHolds holds = what_it_holds(job, *sink);
    if (known == saved.sinks.end()) {
      state.execute(
          "INSERT INTO sinks (job, name, position, first_position, holds) "
          "SELECT id, ?, log_end, log_end, ? FROM jobs WHERE id = ?",
          sink->name, holds, saved.id);
      continue;
    }
    if (known->second.removed) thaw_sink(state, saved, job, *sink);
    if (known->second.holds != holds) set_sink_holds(state, known->second.id, holds);
  }
  for (const auto& [name, sink] : saved.sinks) {
    if (freezes && !sink.removed && job.find_sink(name) == nullptr)
      state.execute("UPDATE sinks SET removed_at = ? WHERE id = ?", now(), sink.id);
  }
}

void register_as_owner(Engine& state, const JobsById& jobs, std::int64_t token, bool freezes) {
  if (jobs.empty()) return;
  const auto for_each_job = [&](const auto& action) {
    for (const auto& [name, saved] : read_saved_jobs(state, jobs.begin()->first, jobs.rbegin()->first)) {
      if (const auto job = jobs.find(saved.id); job != jobs.end()) action(saved, *job->second);
    }
  };
  for_each_job(
      [&](const SavedJob& saved, const JobConfig& job) { register_job(state, saved, job, freezes); });
  for_each_job([&](const SavedJob& saved, const JobConfig& job) {
    register_steps(state, saved, job);
    if (saved.owner == token && (saved.catching_up || job.enabled)) return;
    state.execute("UPDATE jobs SET owner = ?, catching_up = ? WHERE id = ?", token,
                  saved.catching_up || !job.enabled, saved.id);
  });
}

void freeze_job(Engine& state, std::int64_t job) {
  state.execute("UPDATE jobs SET removed_at = ? WHERE id = ?", now(), job);
}

}  // namespace rowcall::state
