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
  return problem.kind == job_stopped || problem.kind == runs_failed || problem.kind == rule_broken ||
         problem.kind == reload_refused || problem.kind == job_removed || problem.kind == sink_removed;
}

// A second sink that fails in the same way is news too.
std::string kind_and_sink(const state::JobProblem& problem) {
  return name_of(problem.kind) + ' ' + problem.sink;
}

Json saved_time(Time time) {
  return {std::int64_t{time.time_since_epoch().count()}};
}

Time time_in(const Json& saved) {
  return Time(Duration(saved.as_int().value_or(0)));
}

}  // namespace

Episodes::Spell Episodes::Spell::decode(const Json& saved) {
  const Json* over_since = saved.find("well_since");
  return {time_in(saved.at("began")), saved.at("was_told").as_bool(),
          over_since != nullptr ? std::optional(time_in(*over_since)) : std::nullopt};
}

Json::Object Episodes::Spell::encode() const {
  Json::Object members{{"began", saved_time(began)}, {"was_told", was_told}};
  if (over_since) members.emplace_back("well_since", saved_time(*over_since));
  return members;
}

void Episodes::Spell::go_on(const Look& look) {
  const std::optional<Time> gap_began = std::exchange(over_since, std::nullopt);
  // A beginning that lies ahead shows a clock that was set back.
  if (!was_told && (began > look.time || (gap_began && look.time - *gap_began >= look.calm)))
    began = look.time;
}

bool Episodes::Spell::calm_down(const Look& look) {
  over_since = std::min(over_since.value_or(look.time), look.time);
  return look.time - *over_since >= look.calm;
}

Episodes::Episodes(std::string sink, std::string_view saved) : sink_(std::move(sink)) {
  if (saved.empty()) return;
  const Json all = Json::parse(saved);
  unwell_spent_until_ = time_in(all.at("unwell_spent_until"));
  recovered_spent_until_ = time_in(all.at("recovered_spent_until"));
  for (const Json& each : all.at("episodes").items()) {
    Episode& episode = episodes_[each.at("job").as_int().value_or(0)] = {Spell::decode(each)};
    // Format 5 did not keep them, so what is wrong then is told once more.
    if (const Json* kinds = each.find("kinds")) {
      for (const auto& [name, spell] : kinds->members()) episode.kinds[name] = Spell::decode(spell);
    }
  }
}

std::string Episodes::encode() const {
  Json::Array list;
  for (const auto& [job, episode] : episodes_) {
    Json::Object kinds;
    for (const auto& [name, spell] : episode.kinds) kinds.emplace_back(name, spell.encode());
    Json::Object members = episode.encode();
    members.emplace_back("job", job);
    members.emplace_back("kinds", std::move(kinds));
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
  drop_unseen(look);
  DueNews unwell;
  DueNews recovered;
  for (const Job& job : look.jobs) {
    std::vector<state::JobProblem> problems = problems_to_tell(*job.report);
    if (problems.empty()) {
      note_well(job, look, recovered);
    } else {
      note_unwell(job, std::move(problems), look, unwell);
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

void Episodes::note_unwell(const Job& job, std::vector<state::JobProblem> problems, const Look& look,
                           DueNews& unwell) {
  Episode& episode = episodes_.try_emplace(job.report->id, Episode{{look.time}}).first->second;
  episode.go_on(look);
  bool is_due = false;
  std::set<std::string> present;
  for (const state::JobProblem& problem : problems) {
    Spell& kind = episode.kinds.try_emplace(kind_and_sink(problem), Spell{look.time}).first->second;
    present.insert(kind_and_sink(problem));
    kind.go_on(look);
    if (kind.was_told) continue;
    // What is older than the job's start may have ended unseen.
    if (problem.since)
      kind.began =
          std::min(kind.began, std::max(*problem.since, job.report->health.grace_began.value_or(Time())));
    if (!episode.was_told) episode.began = std::min(episode.began, kind.began);
    // Until the first alert, problems that follow each other add up.
    const Time began = episode.was_told ? kind.began : episode.began;
    is_due = is_due || is_urgent(problem) || look.time - began >= longest_blip;
  }
  episode.drop_kinds_that_are_over(present, job, look);
  if (is_due) unwell.emplace_back(job.report->id, JobNews{job.report->name, std::move(problems)});
}

// One that comes back later is news again.
void Episodes::Episode::drop_kinds_that_are_over(const std::set<std::string>& present, const Job& job,
                                                 const Look& look) {
  for (auto kind = kinds.begin(); kind != kinds.end();) {
    const bool may_be_there = present.contains(kind->first) || (kind->second.was_told && job.is_unproven);
    if (may_be_there) kind->second.over_since.reset();
    kind = !may_be_there && kind->second.calm_down(look) ? kinds.erase(kind) : std::next(kind);
  }
}

void Episodes::note_well(const Job& job, const Look& look, DueNews& recovered) {
  const auto found = episodes_.find(job.report->id);
  if (found == episodes_.end()) return;
  Episode& episode = found->second;
  episode.drop_kinds_that_are_over({}, job, look);
  if (episode.was_told && (job.is_unproven || !job.report->is_healthy())) return episode.over_since.reset();
  if (!episode.calm_down(look)) return;
  if (episode.was_told) {
    const Duration lasted = std::max(*episode.over_since - episode.began, Duration(0));
    recovered.emplace_back(found->first, JobNews{job.report->name, {}, lasted});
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
      Episode& episode = episodes_.at(job);
      episode.was_told = true;
      for (const state::JobProblem& problem : each.problems)
        episode.kinds.at(kind_and_sink(problem)).was_told = true;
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
