#include "agent/state/postgres/shares.hpp"

#include <algorithm>
#include <vector>

namespace rowcall::state {
namespace {

struct Share {
  std::int64_t agent = 0;
  const std::set<std::int64_t>* offered = nullptr;
  std::set<std::int64_t> jobs;
};

// False if the shares are as even as single moves can make them.
bool move_one_job(std::vector<Share>& shares) {
  std::ranges::sort(shares, {}, [](const Share& share) { return std::pair(share.jobs.size(), share.agent); });
  for (auto giver = shares.rbegin(); giver != shares.rend(); ++giver) {
    for (auto taker = shares.begin(); taker->jobs.size() + 1 < giver->jobs.size(); ++taker) {
      const auto job =
          std::ranges::find_if(giver->jobs, [&](auto id) { return taker->offered->contains(id); });
      if (job == giver->jobs.end()) continue;
      taker->jobs.insert(giver->jobs.extract(job));
      return true;
    }
  }
  return false;
}

}  // namespace

Owners plan_shares(const Offers& offers, const Owners& present) {
  std::vector<Share> shares;
  std::map<std::int64_t, int> free_jobs;  // With the number of agents that offer each.
  for (const auto& [agent, offered] : offers) {
    shares.push_back({agent, &offered});
    for (const std::int64_t job : offered) ++free_jobs[job];
  }
  for (const auto& [job, agent] : present) {
    const auto share = std::ranges::find(shares, agent, &Share::agent);
    if (share == shares.end() || !share->offered->contains(job)) continue;
    share->jobs.insert(job);
    free_jobs.erase(job);
  }

  // Those with the fewest takers go first, so that the others can make up for them.
  std::vector<std::pair<std::int64_t, int>> waiting(free_jobs.begin(), free_jobs.end());
  std::ranges::stable_sort(waiting, {}, &std::pair<std::int64_t, int>::second);
  for (const auto& each : waiting) {
    const auto load = [&](const Share& share) {
      return share.offered->contains(each.first) ? share.jobs.size() : SIZE_MAX;
    };
    std::ranges::min_element(shares, {}, load)->jobs.insert(each.first);
  }
  while (move_one_job(shares)) {
  }

  Owners planned;
  for (const Share& share : shares) {
    for (const std::int64_t job : share.jobs) planned[job] = share.agent;
  }
  return planned;
}

}  // namespace rowcall::state
