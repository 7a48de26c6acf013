#include "agent/delivery/prober.hpp"

#include <algorithm>
#include <utility>

#include "agent/state/codecs/event_codec.hpp"

namespace rowcall {
namespace {

// A limit on the rate refuses any event once.
constexpr std::int64_t refusals_before_probes = 2;
// This bounds the harm if the receiver has let one probe through and gone down again.
constexpr std::int64_t blames_per_probe = 10;
// After a long outage, this bounds how long one bad event holds up the rest.
constexpr std::int64_t most_turns_before_blame = 12;
constexpr int probes_before_blame = 12;

}  // namespace

// Near probes go through the entities one by one. A far probe gets past any number of bad events in a row.
std::vector<Prober::Runs::iterator> Prober::candidates(Runs& ready) const {
  std::vector<Runs::iterator> found;
  std::set<std::string> groups;
  std::set<std::size_t> rows;
  for (auto run = ready.begin(); run != ready.end(); ++run) {
    const bool is_first = run->event.entity.empty() || groups.insert(state::group_of(run->event)).second;
    if (run->row_hash != 0 && !rows.insert(run->row_hash).second) continue;
    if (is_first && run != ready.begin() && run->position > state_.last_near_probe) found.push_back(run);
  }
  if (next() == Try::far_probe) std::ranges::reverse(found);
  return found;
}

bool Prober::has_newcomer(Runs& ready) const {
  if (ready.empty() || ready.back().position <= newest_refused_) return false;
  return std::ranges::any_of(candidates(ready),
                             [&](const auto run) { return run->position > newest_refused_; });
}

void Prober::start_over() {
  probe_of_turn_ = Try::near_probe;
  if (next() != Try::near_probe || std::exchange(state_.last_near_probe, 0) == 0) state_.next = Try::in_order;
}

Prober::Verdict Prober::refused(const Refusal& refusal) {
  if (!refusal.was_in_pause) ++state_.pauses;
  newest_refused_ = std::max(newest_refused_, refusal.last);
  const bool may_hasten = !impatient_ && !refusal.asks_for_pause;
  if (refusal.kind == Try::near_probe) {
    state_.last_near_probe = refusal.first;
    state_.next = round_ == Round::turn ? Try::in_order : Try::far_probe;
    probe_of_turn_ = Try::far_probe;
  } else if (refusal.kind == Try::far_probe) {
    state_.next = Try::in_order;
    probe_of_turn_ = Try::near_probe;
  } else if (refusal.kind == Try::repeat && !impatient_) {
    state_.next = Try::near_probe;
    round_ = Round::newcomer;
  } else if (state_.blames_left > 0 && refusal.first <= state_.last_suspect) {
    // The probe may have used up the receiver's rate. From cron each turn takes a whole run, so only a
    // receiver that says so gets one.
    const bool may_be_rate = !impatient_ || refusal.asks_for_pause || refusal.names_rate;
    if (may_be_rate && state_.turns_left > 0) {
      --state_.turns_left;
      round_ = may_hasten ? Round::turn : Round::none;
      if (may_hasten) state_.next = probe_of_turn_;
      return Verdict::outage;
    }
    round_ = Round::none;
    if (refusal.first != refusal.last) return Verdict::split;
    --state_.blames_left;
    return Verdict::blame;
  } else if (refusal.kind == Try::repeat || !refusal.was_in_pause) {
    if (std::exchange(state_.blames_left, 0) > 0) state_.refusals = 0;
    state_.last_suspect = refusal.last;
    round_ = Round::none;
    if (++state_.refusals >= refusals_before_probes) {
      state_.next = Try::near_probe;
      if (may_hasten) round_ = Round::search;
      // Each probe then takes a whole pause, during which the receiver may come back.
      if (refusal.asks_for_pause) state_.refusals = 0;
    } else if (impatient_ && !refusal.asks_for_pause && refusal.first == refusal.last) {
      state_.next = Try::repeat;
    }
  }
  return Verdict::outage;
}

void Prober::probe_got_through(std::int64_t position) {
  probe_of_turn_ = next();
  round_ = Round::none;
  probes_through_ = state_.blames_left > 0 ? probes_through_ + 1 : 1;
  // A limit on the rate lets the suspect through within as many pauses as it kept the probe waiting. Each
  // probe may have taken the suspect's place within that limit by chance, but not so many in a row.
  const std::int64_t turns = std::clamp(state_.pauses + 1, state_.turns_left, most_turns_before_blame);
  state_ = {.last_near_probe = state_.last_near_probe,
            .last_suspect = std::max(state_.last_suspect, position),
            .blames_left = blames_per_probe,
            .turns_left = impatient_                              ? 1
                          : probes_through_ < probes_before_blame ? turns
                                                                  : 0};
}

}  // namespace rowcall
