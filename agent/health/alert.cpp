#include "agent/health/alert.hpp"

#include <fmt/core.h>

#include <memory>
#include <set>
#include <utility>

#include "agent/state/store.hpp"
#include "core/log.hpp"
#include "core/settings/units.hpp"

namespace rowcall::health {
namespace {

// These keep `text` within what a chat takes in one message.
constexpr std::size_t most_jobs_in_text = 5;
constexpr std::size_t most_problems_in_text = 3;
constexpr std::size_t most_bytes_of_sentence = 250;
// An alert about several jobs gives each cause once, and no more than this many.
constexpr std::size_t most_causes = 20;

std::string clipped(std::string_view sentence) {
  std::string text = log::printable(sentence);
  if (text.size() <= most_bytes_of_sentence) return text;
  std::size_t end = most_bytes_of_sentence;
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xc0) == 0x80) --end;
  return text.substr(0, end) + "...";
}

std::string headline(AlertState state, std::span<const JobNews> news) {
  const bool is_unwell = state == AlertState::unwell;
  if (news[0].job == all_jobs) {
    return is_unwell
               ? fmt::format("The agent on {} cannot use its state, so its jobs wait.", state::host_name())
               : fmt::format("The agent on {} can use its state again, after {}.", state::host_name(),
                             format_duration(news[0].lasted));
  }
  if (news.size() == 1) {
    return is_unwell ? fmt::format("Job \"{}\" is unwell.", news[0].job)
                     : fmt::format("Job \"{}\" has recovered, after {}.", news[0].job,
                                   format_duration(news[0].lasted));
  }
  std::string text = fmt::format("{} jobs {}: ", news.size(), is_unwell ? "are unwell" : "have recovered");
  for (std::size_t index = 0; index < news.size() && index < most_jobs_in_text; ++index)
    text += (index == 0 ? "" : ", ") + news[index].job;
  if (news.size() > most_jobs_in_text) text += fmt::format(" and {} more", news.size() - most_jobs_in_text);
  return text + '.';
}

}  // namespace

Json alert_data(AlertState state, std::span<const JobNews> news) {
  const bool is_about_several = news.size() > 1;
  std::string text = headline(state, news);
  Json::Array jobs;
  Json::Array problems;
  std::set<std::string_view> causes;
  for (const JobNews& each : news) {
    jobs.emplace_back(each.job);
    for (const state::JobProblem& problem : each.problems) {
      if (is_about_several && (causes.size() == most_causes || !causes.insert(problem.cause).second))
        continue;
      Json::Object members = problem.to_json().members();
      if (is_about_several) members.emplace_back("job", each.job);
      problems.emplace_back(std::move(members));
      if (problems.size() > most_problems_in_text) continue;
      text += fmt::format("\n- {}{}\n  hint: {}", is_about_several ? each.job + ": " : "",
                          clipped(problem.cause), clipped(problem.cure));
    }
  }
  if (problems.size() > most_problems_in_text) text += "\n`rowcall status --check` lists the other problems.";

  Json::Object members{{"job", is_about_several ? std::string(all_jobs) : news[0].job},
                       {"state", state == AlertState::unwell ? "unwell" : "recovered"},
                       {"problems", Json(std::move(problems))},
                       {"text", std::move(text)}};
  if (is_about_several) members.emplace_back("jobs", std::move(jobs));
  return members;
}

Event alert_event(const Json& data, Time time) {
  // With one entity for all, no "recovered" overtakes an "unwell" that is being retried.
  return {.source = EventSource::alert,
          .time = time,
          .due = time,
          .origin = std::make_shared<Origin>(),
          .entity = "alerts",
          .row = data.dump()};
}

}  // namespace rowcall::health
