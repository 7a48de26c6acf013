#include "agent/state/sql/agent_settings.hpp"

#include <fmt/core.h>

#include "agent/state/sql/backend.hpp"

namespace rowcall::state {
namespace {

std::string listen_text(const Config& config) {
  return config.listen ? fmt::format("{}:{}", config.listen->host, config.listen->port) : "";
}

}  // namespace

void save_agent_settings(Engine& state, std::int64_t token, const Config& config, bool runs_once) {
  const std::string home = home_of(config);
  // A file has one agent at a time. In PostgreSQL the row of another goes with its lease.
  if (!state.is_remote()) state.execute("DELETE FROM agent_settings WHERE agent <> ?", token);
  state.execute("INSERT INTO agent_settings (agent, home, listen) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                token, home, runs_once ? std::nullopt : std::optional(listen_text(config)));

  std::map<std::string, const JobConfig*> configured;
  for (const auto& job : jobs_to_run(config, {})) configured[job->name] = job.get();
  std::map<std::int64_t, Listing> changed;
  // A file is at home wherever it is.
  for (auto row = state.query(
           "SELECT job, name, listing FROM job_settings JOIN jobs ON id = job{| WHERE home = ?}", home);
       row.next();) {
    const Listing listing = listing_of(configured[row.text(1)]);
    if (listing != static_cast<Listing>(row.integer(2))) changed[row.integer(0)] = listing;
  }
  for (const auto& [job, listing] : changed)
    state.execute("UPDATE job_settings SET listing = ? WHERE job = ?", listing, job);
}

void save_job_settings(Engine& state, const JobsById& taken, const Config& config, bool runs_once) {
  const std::string home = home_of(config);
  if (taken.empty()) return;
  // A reload or a `run --once` takes its jobs anew, and mostly has nothing to write.
  using Row = std::tuple<std::string, Listing, bool, std::string>;
  std::map<std::int64_t, Row> saved;
  for (auto row = state.query(
           "SELECT job, home, listing, runs_once, encoded FROM job_settings WHERE job BETWEEN ? AND ?",
           taken.begin()->first, taken.rbegin()->first);
       row.next();) {
    saved[row.integer(0)] = {row.text(1), static_cast<Listing>(row.integer(2)), row.integer(3) != 0,
                             row.text(4)};
  }
  for (const auto& [id, job] : taken) {
    const std::string encoded = HealthSettings::of(*job).encode();
    if (saved[id] == Row(home, listing_of(job.get()), runs_once, encoded)) continue;
    state.execute(
        "INSERT INTO job_settings VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (job) DO UPDATE "
        "SET home = ?2, listing = ?3, runs_once = ?4, encoded = ?5",
        id, home, listing_of(job.get()), runs_once, encoded);
  }
}

std::map<std::int64_t, StandingFacts::Taken> read_job_settings(Engine& state) {
  std::map<std::int64_t, StandingFacts::Taken> all;
  for (auto row = state.query("SELECT job, home, listing, runs_once, encoded FROM job_settings");
       row.next();) {
    all[row.integer(0)] = {row.text(1), static_cast<Listing>(row.integer(2)), row.integer(3) != 0,
                           HealthSettings::decode(row.view(4))};
  }
  return all;
}

std::map<std::int64_t, RefusedReload> read_refused_reloads(Engine& state) {
  std::map<std::int64_t, RefusedReload> all;
  for (auto row = state.query("SELECT agent, refused_at, refusal, refusal_hint, home FROM agent_settings "
                              "WHERE refused_at IS NOT NULL");
       row.next();) {
    all[row.integer(0)] = {row.time(1), row.text(2), row.text(3), row.text(4)};
  }
  return all;
}

bool Reports::would_refuse_listen(const Config& config) {
  return store_.is_in_use() && state_.integer("SELECT 1 FROM agent_settings WHERE home = ? AND listen <> ?",
                                              home_of(config), listen_text(config));
}

}  // namespace rowcall::state
