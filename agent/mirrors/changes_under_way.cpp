#include "agent/mirrors/changes_under_way.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <thread>
#include <utility>

#include "agent/pipeline/chosen_rows.hpp"
#include "agent/pipeline/conditions.hpp"
#include "agent/state/codecs/event_codec.hpp"
#include "core/event/key_text.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t keys_per_read = 1000;
// A row that flips between two values may look unchanged once, by chance.
constexpr int quiet_rounds = 2;
constexpr Duration patience_with_refills = 3s;

// Waits until `left` is zero, or has reached no new low for that long.
void await_zero(Duration patience, const std::function<std::int64_t()>& left) {
  std::int64_t lowest = left();
  for (auto progress = Stopwatch::now(); lowest > 0 && since(progress) < patience;) {
    std::this_thread::sleep_for(50ms);
    if (const std::int64_t now_left = left(); now_left < lowest) {
      lowest = now_left;
      progress = Stopwatch::now();
    }
  }
}

std::vector<std::string> keys_of(std::span<const RowDifference> differences) {
  std::vector<std::string> keys;
  for (const RowDifference& difference : differences) keys.push_back(difference.key);
  return keys;
}

}  // namespace

ChangesUnderWay::ChangesUnderWay(const Config& config, state::Store& store, const MirroredTable& mirrored,
                                 TableComparison& comparison)
    : config_(config), store_(store), job_(*mirrored.job), mirrored_(mirrored), comparison_(comparison) {}

state::JobReport ChangesUnderWay::report() const {
  std::vector<state::JobReport> reports = store_.reports().jobs(config_);
  return std::move(*std::ranges::find(reports, job_.name, &state::JobReport::name));
}

state::SinkReport ChangesUnderWay::sink_report() const {
  const state::JobReport job = report();
  const auto sink = std::ranges::find(job.sinks, mirrored_.sink->name, &state::SinkReport::name);
  return sink == job.sinks.end() ? state::SinkReport() : *sink;
}

bool ChangesUnderWay::are_possible() const {
  using enum state::JobState;
  const state::JobReport job = report();
  return store_.is_in_use() && job.standing.runner == state::Runner::present &&
         job.standing.listing == state::Listing::enabled &&
         (job.state == ok || job.state == waiting || job.state == never_polled);
}

void ChangesUnderWay::drop_from(std::vector<RowDifference>& differences) {
  if (differences.empty()) return;
  const std::optional<state::SavedJob> saved = store_.find_job(job_.name);
  const std::string table = mirrored_.table.name.text();
  if (!are_possible() || !saved || !saved->tables.contains(table) ||
      !saved->sinks.contains(mirrored_.sink->name))
    return;
  const auto job_store = store_.open_job(saved->id, state::Store::Role::guest);
  if (mirrored_.table.captures ||
      (!mirrored_.table.keeps_copy &&
       std::ranges::count(differences, RowDifference::Kind::missing, &RowDifference::kind) > 0))
    await_poll();
  for (int quiet = 0; quiet < quiet_rounds && !differences.empty();) {
    const std::size_t before = differences.size();
    drop_unlogged(differences, *job_store, saved->tables.at(table).id);
    await_sink(*job_store, saved->sinks.at(mirrored_.sink->name).id);
    drop_changed(differences);
    quiet = differences.size() == before ? quiet + 1 : 0;
  }
}

// Without a copy, only a poll that begins from now on shows that the job has seen a row.
void ChangesUnderWay::await_poll() const {
  if (job_.schedule) return;
  const Time began = now();
  await_zero(2 * job_.interval + job_.database->timeout, [&] {
    const state::Health health = report().health;
    return are_possible() && (!health.caught_up_at || *health.caught_up_at - health.poll_time < began) ? 1
                                                                                                       : 0;
  });
}

// The job has yet to find a row that is unlike its copy, and to log an event that is in a timer.
void ChangesUnderWay::drop_unlogged(std::vector<RowDifference>& differences, state::JobStore& job_store,
                                    std::int64_t table_id) {
  DatabaseAccess database(*job_.database);
  const DatabaseAccess::Loan connection(database);
  ChosenRowsReader reader(job_, job_store, database, mirrored_.table, table_id);
  const auto origin = std::make_shared<const Origin>(
      origin_of(mirrored_.table, describe_table(*connection, mirrored_.table)));
  std::set<std::string> unlogged;
  for (std::size_t first = 0; first < differences.size(); first += keys_per_read) {
    const auto page =
        std::span(differences).subspan(first, std::min(keys_per_read, differences.size() - first));
    if (mirrored_.table.keeps_copy) {
      ChosenRows chosen;
      // A copy that is being built or refreshed tells nothing. That may take hours, so this waits just once.
      await_zero(std::exchange(has_awaited_copy_, true) ? Duration(0) : job_.database->timeout, [&] {
        chosen = reader.read(*connection, {.keys = keys_of(page), .most = page.size()});
        return chosen.awaits_poll ? 1 : 0;
      });
      for (const auto* changes : {&chosen.batch.changes, &chosen.batch.quiet}) {
        for (const Change& change : *changes) unlogged.insert(key_in_text(change.row, origin->key));
      }
    }
    std::set<std::string> groups;
    for (const RowDifference& difference : page) {
      const std::string& row = difference.source_row.empty() ? difference.key : difference.source_row;
      groups.insert(state::group_of({.origin = origin, .entity = entity_for(job_, *origin, row)}));
    }
    using enum state::Destination;
    for (const state::Timer& timer : job_store.timers_of(std::move(groups), {debouncing, planned}).timers)
      unlogged.insert(key_in_text(timer.event.row, origin->key));
  }
  std::erase_if(differences, [&](const auto& difference) {
    return unlogged.contains(key_in_text(difference.key, origin->key));
  });
}

// A sink that is stuck delivers nothing soon, so what it lacks is a difference.
void ChangesUnderWay::await_sink(state::JobStore& job_store, std::int64_t sink_id) const {
  await_zero(patience_with_refills, [&] { return sink_report().refills; });
  const auto sink = job_store.open_sink(sink_id);
  const std::int64_t ids_given = job_store.row().ids_given;
  await_zero(2 * mirrored_.sink->timeout, [&]() -> std::int64_t {
    const std::list<state::Run> next = sink->read_log(sink->place().position);
    if (next.empty() || sink_report().state != "ok") return 0;
    return std::max<std::int64_t>(ids_given + 1 - next.front().event.id.number, 0);
  });
}

void ChangesUnderWay::drop_changed(std::vector<RowDifference>& differences) {
  std::map<std::string, RowDifference> present;
  for (RowDifference& difference : comparison_.compare(keys_of(differences)))
    present[difference.key] = difference;
  std::erase_if(differences, [&](const RowDifference& earlier) {
    const auto later = present.find(earlier.key);
    return later == present.end() || later->second.source_row != earlier.source_row ||
           later->second.target_version != earlier.target_version;
  });
}

}  // namespace rowcall
