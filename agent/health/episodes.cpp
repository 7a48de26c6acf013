#include "agent/health/episodes.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"

namespace rowcall::health {
namespace {

// This much of the burst is kept for alerts that tell of all waiting jobs at once.
constexpr std::int64_t kept_for_several = 3;

// Nothing but an operator ends these.
bool is_urgent(const state::JobProblem& problem) {
  using enum state::JobProblem::Kind;
  return problem.kind == job_stopped || problem.kind == runs_failed || problem.kind == rule_broken;
}

Json saved_time(Time time) {
  return {std::int64_t{time.time_since_epoch().count()}};
}

const Json& saved_member(const Json& object, std::string_view name) {
  const Json* member = object.find(name);
  if (member == nullptr) throw Error("the saved episodes are damaged");
  return *member;
}

std::int64_t saved_number(const Json& object, std::string_view name) {
  return saved_member(object, name).as_int().value_or(0);
}

}  // namespace

Episodes::Episodes(std::string sink, std::string_view saved) : sink_(std::move(sink)) {
  if (saved.empty()) return;
  const Json all = Json::parse(saved);
  unwell_spent_until_ = Time(Duration(saved_number(all, "unwell_spent_until")));
  recovered_spent_until_ = Time(Duration(saved_number(all, "recovered_spent_until")));
  for (const Json& each : saved_member(all, "episodes").items()) {
    Episode& episode = episodes_[saved_number(each, "job")];
    episode = {Time(Duration(saved_number(each, "began"))), saved_member(each, "was_told").as_bool()};
    if (each.find("well_since") != nullptr)
      episode.well_since = Time(Duration(saved_number(each, "well_since")));
  }
}

std::string Episodes::encode() const {
  Json::Array list;
  for (const auto& [job, episode] : episodes_) {
    Json::Object members{{"job", job}, {"began", saved_time(episode.began)}, {"was_told", episode.was_told}};
    if (episode.well_since) members.emplace_back("well_since", saved_time(*episode.well_since));
    list.emplace_back(std::move(members));
  }
  return Json(Json::Object{{"unwell_spent_until", saved_time(unwell_spent_until_)},
                           {"recovered_spent_until", saved_time(recovered_spent_until_)},
                           {"episodes", Json(std::move(list))}})
      .dump();
}

void Episodes::renumber_jobs(const std::map<std::int64_t, std::int64_t>& ids) {
  for (const auto& [job, episode] : std::exchange(episodes_, {})) {
    if (const auto id = ids.find(job); id != ids.end()) episodes_[id->second] = episode;
  }
}

std::vector<Json> Episodes::advance(const Look& look) {
  if (look.sees_all) drop_unseen(look);
  DueNews unwell;
  DueNews recovered;
  for (const Job& job : look.jobs) {
    std::vector<state::JobProblem> problems = problems_to_tell(*job.report);
    if (problems.empty()) {
      note_well(job, look, recovered);
    } else {
      note_unwell(*job.report, std::move(problems), look, unwell);
    }
  }
  std::vector<Json> alerts;
  tell(AlertState::unwell, unwell, look, alerts);
  tell(AlertState::recovered, recovered, look, alerts);
  return alerts;
}

// That this sink is down could reach it only once it is no longer true.
std::vector<state::JobProblem> Episodes::problems_to_tell(const state::JobReport& job) const {
  using enum state::JobProblem::Kind;
  std::vector<state::JobProblem> problems = job.problems;
  std::erase_if(problems, [&](const state::JobProblem& problem) {
    return problem.sink == sink_ && (problem.kind == sink_unreachable || problem.kind == runs_retrying);
  });
  return problems;
}

void Episodes::note_unwell(const state::JobReport& job, std::vector<state::JobProblem> problems,
                           const Look& look, DueNews& unwell) {
  Episode& episode = episodes_.try_emplace(job.id, Episode{look.time}).first->second;
  const std::optional<Time> well_since = std::exchange(episode.well_since, std::nullopt);
  if (episode.was_told) return;
  if (episode.began > look.time || (well_since && look.time - *well_since >= look.calm))
    episode.began = look.time;
  for (const state::JobProblem& problem : problems) {
    // What is older than the job's start may have ended unseen.
    if (problem.since)
      episode.began =
          std::min(episode.began, std::max(*problem.since, job.health.excused_at.value_or(Time())));
  }
  if (look.time - episode.began >= longest_blip || std::ranges::any_of(problems, is_urgent))
    unwell.emplace_back(job.id, JobNews{job.name, std::move(problems)});
}

void Episodes::note_well(const Job& job, const Look& look, DueNews& recovered) {
  const auto found = episodes_.find(job.report->id);
  if (found == episodes_.end()) return;
  Episode& episode = found->second;
  if (episode.was_told && (job.is_unproven || !job.report->is_healthy())) return episode.well_since.reset();
  const Time well_since = std::min(episode.well_since.value_or(look.time), look.time);
  episode.well_since = well_since;
  if (look.time - well_since < look.calm) return;
  if (episode.was_told) {
    recovered.emplace_back(found->first,
                           JobNews{job.report->name, {}, std::max(well_since - episode.began, Duration(0))});
  } else {
    episodes_.erase(found);
  }
}

void Episodes::drop_unseen(const Look& look) {
  if (episodes_.empty()) return;
  std::set<std::int64_t> seen;
  for (const Job& job : look.jobs) seen.insert(job.report->id);
  std::erase_if(episodes_, [&](const auto& episode) { return !seen.contains(episode.first); });
}

void Episodes::tell(AlertState state, const DueNews& due, const Look& look, std::vector<Json>& alerts) {
  if (due.empty() || look.pending_alerts >= most_pending) return;
  Time& spent_until = state == AlertState::unwell ? unwell_spent_until_ : recovered_spent_until_;
  // A time that lies ahead shows a clock that was set back.
  const Time full_since = look.time - burst * refill;
  if (spent_until < full_since || spent_until > look.time) spent_until = full_since;
  const std::int64_t allowance = (look.time - spent_until) / refill;
  if (allowance == 0) return;

  std::vector<JobNews> news;
  news.reserve(due.size());
  for (const auto& [job, each] : due) {
    news.push_back(each);
    if (state == AlertState::unwell) {
      episodes_.at(job).was_told = true;
    } else {
      episodes_.erase(job);
    }
  }
  const std::size_t jobs_per_alert = std::ssize(news) <= allowance - kept_for_several ? 1 : news.size();
  for (std::size_t first = 0; first < news.size(); first += jobs_per_alert) {
    alerts.push_back(alert_data(state, std::span(news).subspan(first, jobs_per_alert)));
    spent_until += refill;
  }
}

}  // namespace rowcall::health
