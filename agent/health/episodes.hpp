#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "agent/health/alert.hpp"
#include "agent/state/reports/report.hpp"

namespace rowcall::health {

// Decides which alerts one sink gets. It is pure: the caller gives the time, and saves encode() in one
// transaction with the alerts. Of each job, the sink hears "unwell" for each new kind of problem, and then
// "recovered" once. News that has to wait is not queued but worked out anew at each look, so whatever has
// piled up shares one alert.
class Episodes {
 public:
  // A problem that may pass by itself must last this long. That outlasts the back-off after a minute's
  // outage.
  static constexpr Duration longest_blip = std::chrono::seconds(90);
  // For each state, a sink gets this many alerts at once, and earns another in each `refill`.
  static constexpr std::int64_t burst = 6;
  static constexpr Duration refill = std::chrono::minutes(1);
  // A sink that is this many alerts behind gets no more until it has caught up.
  static constexpr std::int64_t most_pending = 12;

  struct Job {
    const state::JobReport* report = nullptr;  // With its problems.
    bool is_unproven = false;
  };

  struct Look {
    std::span<const Job> jobs;  // The episode of any other ends without a word.
    Time time;
    Duration calm{0};                 // How long a job must be well for its episode to end.
    std::int64_t pending_alerts = 0;  // Those that the sink has yet to take.
  };

  // `saved` is an earlier encode(), or empty. Throws Error if it is damaged.
  Episodes(std::string sink, std::string_view saved);

  // Gives the data of each alert that is to be sent now.
  std::vector<Json> advance(const Look& look);
  std::string encode() const;
  bool is_empty() const { return episodes_.empty(); }
  // Gives each job the id that the map has for its present one, and forgets the others.
  void renumber_jobs(const std::map<std::int64_t, std::int64_t>& ids);

 private:
  // A time of trouble, which goes on through short gaps.
  struct Spell {
    Time began;
    bool was_told = false;
    std::optional<Time> over_since;

    static Spell decode(const Json& saved);
    Json::Object encode() const;
    // The trouble is there at this look.
    void go_on(const Look& look);
    // It is not. True once that has lasted.
    bool calm_down(const Look& look);
  };
  // The job is unwell for some reason; for each kind of problem there is a spell within that.
  struct Episode : Spell {
    std::map<std::string, Spell> kinds;  // By name, and by sink if the problem is one sink's.

    void drop_kinds_that_are_over(const std::set<std::string>& present, const Job& job, const Look& look);
  };
  // By the job's id, which a rename keeps.
  using DueNews = std::vector<std::pair<std::int64_t, JobNews>>;

  std::vector<state::JobProblem> problems_to_tell(const state::JobReport& job) const;
  void note_unwell(const Job& job, std::vector<state::JobProblem> problems, const Look& look,
                   DueNews& unwell);
  void note_well(const Job& job, const Look& look, DueNews& recovered);
  void drop_unseen(const Look& look);
  void tell(AlertState state, const DueNews& due, const Look& look, std::vector<Json>& alerts);

  std::string sink_;
  std::map<std::int64_t, Episode> episodes_;
  // The allowance of each state is what has been earned since this time.
  Time unwell_spent_until_;
  Time recovered_spent_until_;
};

}  // namespace rowcall::health
