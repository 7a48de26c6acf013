#include "agent/state/postgres/shared_store.hpp"

#include <algorithm>

#include "agent/config/alerts.hpp"
#include "agent/state/sql/agent_settings.hpp"
#include "agent/state/sql/history.hpp"

namespace rowcall::state {
namespace {

using namespace std::chrono_literals;

// The roster is read this often even if nobody has announced a change.
constexpr Duration roster_lifetime = 10s;
// After a failover the other agents get this long to come back, before their jobs count as removed.
constexpr Duration time_to_gather = 30s;

}  // namespace

std::int64_t SharedStore::outside_version() {
  return state_.integer("SELECT commands + events FROM changes").value_or(0);
}

std::vector<AgentReport> SharedStore::agents() {
  std::vector<AgentReport> all;
  for (auto row = state_.query(
           "SELECT name, version, (extract(epoch FROM since) * 1000)::int8, once, token FROM agents "
           "WHERE expires > clock_timestamp() ORDER BY since, token");
       row.next();) {
    all.push_back({row.text(0), row.text(1), row.time(2), row.integer(3) != 0, row.integer(4)});
  }
  return all;
}

Query SharedStore::jobs_of_live_agents() {
  return state_.query(
      "SELECT job, agent, (kind = ? OR owner = agent)::int::int8 FROM offers JOIN agents ON token = agent "
      "JOIN jobs ON id = job WHERE expires > clock_timestamp() ORDER BY since, token",
      Offer::job);
}

SavedJobs SharedStore::take_jobs(const Config& config, const std::vector<std::string>& only) {
  if (!keeper_) keeper_.emplace(*server_, runs_once_);
  return settle({config, only}, Occasion::new_config);
}

std::optional<SavedJobs> SharedStore::share_jobs() {
  if (!holds_lease()) return settle(enrolment_, Occasion::new_lease);
  const std::int64_t version =
      state_.integer("SELECT commands + (SELECT sum(token) FROM agents)::int8 FROM changes").value_or(0);
  if (version == roster_version_ && since(roster_read_) < roster_lifetime && !awaits_an_owner())
    return std::nullopt;

  // Looking holds up nobody, and mostly finds nothing to do.
  const Roster roster = [&] {
    const Transaction snapshot(state_, Transaction::Mode::read);
    return Roster::read(state_);
  }();
  std::optional<SavedJobs> saved;
  if (std::ranges::any_of(enrolment_.jobs,
                          [&](const auto& job) { return !roster.jobs.contains(job.first); })) {
    // `rename` or `forget` has taken a job's state away.
    saved = settle(enrolment_, Occasion::new_lease);
  } else if (share_of(enrolment_, roster, lease()->token(), Occasion::others_changed) != share_) {
    saved = settle(enrolment_, Occasion::others_changed);
  } else {
    note_owners(roster, Occasion::others_changed);
  }
  roster_version_ = version;
  roster_read_ = Stopwatch::now();
  return saved;
}

// Tells the others which jobs this agent knows, and gives them all rows.
void SharedStore::enrol(Enrolment& enrolment, std::int64_t token) {
  enrolment.jobs = add_jobs(state_, jobs_to_run(enrolment.config, enrolment.only));
  std::map<std::int64_t, Offer> earlier;
  for (auto row = state_.query("SELECT job, kind FROM offers WHERE agent = ?", token); row.next();)
    earlier[row.integer(0)] = static_cast<Offer>(row.integer(1));
  for (const auto& [id, job] : enrolment.jobs) {
    const Offer offer = runs_once_ || !job->enabled ? Offer::none
                        : is_alert_job(job->name)   ? Offer::alerts
                                                    : Offer::job;
    if (const auto known = earlier.extract(id); known && known.mapped() == offer) continue;
    state_.execute("INSERT INTO offers VALUES (?1, ?2, ?3) ON CONFLICT (agent, job) DO UPDATE SET kind = ?3",
                   token, id, offer);
  }
  for (const auto& [id, offer] : earlier)
    state_.execute("DELETE FROM offers WHERE agent = ? AND job = ?", token, id);
  if (enrolment.only.empty()) return;
  for (const auto& job : enrolment.config.jobs) {
    state_.execute("INSERT INTO offers SELECT ?, id, ? FROM jobs WHERE name = ? ON CONFLICT DO NOTHING",
                   token, Offer::none, job->name);
  }
}

SharedStore::Share SharedStore::share_of(const Enrolment& enrolment, const Roster& roster, std::int64_t token,
                                         Occasion occasion) const {
  const Owners planned = runs_once_ ? Owners() : roster.plan();
  const auto falls_to_this_agent = [&](std::int64_t id, std::int64_t owner) {
    const auto job = enrolment.jobs.find(id);
    if (job == enrolment.jobs.end() || !job->second->enabled) return false;
    if (!runs_once_) return planned.contains(id) && planned.at(id) == token;
    // A job that another run has released is done. Its alerts may still be due.
    return occasion == Occasion::new_config || owner != 0 || is_alert_job(job->second->name);
  };
  const bool freezes =
      enrolment.only.empty() &&
      (occasion == Occasion::new_config ||
       (occasion == Occasion::others_changed && !runs_once_ && since(enrolled_) > time_to_gather));
  Share share;
  for (const auto& [id, job] : roster.jobs) {
    if (job.owner == token) {
      (falls_to_this_agent(id, job.owner) ? share.kept : share.surplus).insert(id);
    } else if (roster.is_free(id) && falls_to_this_agent(id, job.owner)) {
      share.to_take.insert(id);
    }
    if (freezes && !job.removed && !roster.known_jobs.contains(id)) share.to_freeze.insert(id);
  }
  return share;
}

SavedJobs SharedStore::settle(Enrolment enrolment, Occasion occasion) {
  Transaction transaction(state_, Transaction::Mode::command);
  const auto lease = occasion == Occasion::others_changed ? this->lease() : keeper_.value().lease();
  const std::int64_t token = lease->token();
  if (!lease->holds() || !state_.integer("SELECT 1 FROM agents WHERE token = ?", token))
    throw Unavailable("this agent's lease in " + location() + " has run out", "it takes a new one by itself");
  if (enrolment.config.jobs != enrolment_.config.jobs) refuse_former_names(state_, enrolment.config);
  if (occasion != Occasion::others_changed) enrol(enrolment, token);
  const Roster roster = Roster::read(state_);
  Share share = share_of(enrolment, roster, token, occasion);

  // Only a job's owner changes its tables and sinks, but any agent may give a new job its first ones.
  JobsById registered;
  for (const std::int64_t id : share.to_take) registered[id] = enrolment.jobs.at(id);
  if (occasion != Occasion::others_changed) {
    for (const std::int64_t id : share.kept) registered[id] = enrolment.jobs.at(id);
    for (const auto& [name, saved] : read_saved_jobs(state_)) {
      const auto job = enrolment.jobs.find(saved.id);
      if (job == enrolment.jobs.end() || registered.contains(saved.id)) continue;
      if (saved.removed || saved.sinks.empty()) register_job(state_, saved, *job->second, false);
      if (!job->second->enabled) state_.execute("UPDATE jobs SET catching_up = 1 WHERE id = ?", saved.id);
    }
    save_agent_settings(state_, token, enrolment.config, runs_once_);
    set_history_limit(state_, enrolment.config.history);
  }
  register_as_owner(state_, registered, token, enrolment.only.empty());
  save_job_settings(state_, registered, enrolment.config, runs_once_);
  for (const std::int64_t id : std::exchange(share.to_freeze, {})) freeze_job(state_, id);
  share.kept.merge(share.to_take);
  SavedJobs saved = read_as_configured(state_, enrolment.jobs);
  for (auto& [name, job] : saved) {
    if (share.kept.contains(job.id)) job.taken_as = enrolment.jobs.at(job.id);
    job.is_surplus = share.surplus.contains(job.id);
  }
  transaction.commit();

  if (lease != this->lease()) enrolled_ = Stopwatch::now();
  set_lease(lease);
  enrolment_ = std::move(enrolment);
  share_ = std::move(share);
  note_owners(roster, occasion);
  return saved;
}

// A run from cron must not leave a job to an agent that has just been killed. A live one soon renews its
// lease.
void SharedStore::note_owners(const Roster& roster, Occasion occasion) {
  if (!runs_once_) return;
  if (occasion == Occasion::new_config) {
    for (const auto& [id, job] : enrolment_.jobs) {
      if (!job->enabled || share_.kept.contains(id)) continue;
      if (const auto lease = roster.lease_ends.find(roster.jobs.at(id).owner);
          lease != roster.lease_ends.end())
        unproven_owners_.insert(*lease);
    }
  }
  std::erase_if(unproven_owners_, [&](const auto& first_seen) {
    const auto lease = roster.lease_ends.find(first_seen.first);
    return lease == roster.lease_ends.end() || lease->second != first_seen.second;
  });
}

void SharedStore::release(const std::vector<std::int64_t>& jobs, bool is_stopping) {
  const std::int64_t token = lease()->token();
  Transaction transaction(state_, Transaction::Mode::command);
  if (is_stopping)
    state_.execute("UPDATE offers SET kind = ?1 WHERE agent = ?2 AND kind <> ?1", Offer::none, token);
  for (const std::int64_t id : jobs)
    state_.execute("UPDATE jobs SET owner = 0 WHERE id = ? AND owner = ?", id, token);
  transaction.commit();
  for (const std::int64_t id : jobs) share_.surplus.erase(id);
}

}  // namespace rowcall::state
