#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "agent/state/lease.hpp"
#include "agent/state/postgres/shares.hpp"
#include "agent/state/sql/dialect.hpp"

namespace rowcall::state {
namespace {

std::int64_t load_of(const Owners& owners, std::int64_t agent) {
  return std::ranges::count(owners, agent, &Owners::value_type::second);
}

TEST_CASE("a new agent gets its share, and no other job moves") {
  const std::set<std::int64_t> jobs{1, 2, 3, 4, 5, 6};
  const Owners present{{1, 10}, {2, 10}, {3, 10}, {4, 20}, {5, 20}, {6, 20}};
  const Owners planned = plan_shares({{10, jobs}, {20, jobs}, {30, jobs}}, present);
  for (const std::int64_t agent : {10, 20, 30}) CHECK(load_of(planned, agent) == 2);
  for (const auto& [job, agent] : planned) CHECK((agent == 30 || agent == present.at(job)));
}

TEST_CASE("a job goes only to an agent that offers it") {
  CHECK(plan_shares({{10, {1, 2, 3}}, {20, {3}}}, {{1, 20}, {4, 10}}) == Owners{{1, 10}, {2, 10}, {3, 20}});
  CHECK(plan_shares({}, {{1, 10}}).empty());
}

TEST_CASE("agents that each follow the plan, in any order, come to rest with even shares") {
  for (unsigned seed = 1; seed <= 200; ++seed) {
    INFO("seed ", seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    const int agents = 1 + below(5);
    const bool configs_differ = seed % 2 == 0;
    Offers offers;
    Owners owners;
    for (int job = 1 + below(30); job > 0; --job) {
      owners[job] = below(agents + 1);
      for (int agent = 1; agent <= agents; ++agent) {
        if (!configs_differ || below(3) > 0) offers[agent].insert(job);
      }
    }

    for (int turn = 0; turn < 40 * agents; ++turn) {
      const int agent = 1 + below(agents);
      const Owners planned = plan_shares(offers, owners);
      for (auto& [job, owner] : owners) {
        const bool is_planned = planned.contains(job) && planned.at(job) == agent;
        if (owner == (is_planned ? 0 : agent)) owner = is_planned ? agent : 0;
      }
    }

    const Owners planned = plan_shares(offers, owners);
    std::erase_if(owners, [](const auto& job) { return job.second == 0; });
    REQUIRE(planned == owners);
    for (const auto& [agent, offered] : offers) {
      for (const std::int64_t job : offered)
        REQUIRE(load_of(owners, owners.at(job)) <= load_of(owners, agent) + 1);
    }
  }
}

TEST_CASE("a lease that has lapsed never holds again") {
  const auto later = Stopwatch::now() + std::chrono::hours(1);
  Lease lease(later);
  CHECK(lease.holds());
  lease.end();
  lease.extend(later);
  CHECK_FALSE(lease.holds());
}

TEST_CASE("one statement gives each engine's spelling, with the same numbers for its values") {
  const std::string_view sql = "SELECT {max|greatest}(?, ?3) WHERE hashed(key) = hashed(?){| AND ?1}";
  CHECK(in_dialect(sql, Dialect::sqlite) == "SELECT max(?1, ?3) WHERE (key) = (?4)");
  CHECK(in_dialect(sql, Dialect::postgres) ==
        "SELECT greatest($1, $3) WHERE sha256(key) = sha256($4) AND $1");
}

}  // namespace
}  // namespace rowcall::state
