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

}  // namespace

// Near probes go through the entities one by one. A far probe gets past any number of bad events in a row.
std::vector<Prober::Runs::iterator> Prober::candidates(Runs& ready) const {
  std::vector<Runs::iterator> found;
  std::set<std::string> groups;
  for (auto run = ready.begin(); run != ready.end(); ++run) {
    const bool is_first = run->event.entity.empty() || groups.insert(state::group_of(run->event)).second;
    if (is_first && run != ready.begin() && run->position > state_.last_near_probe) found.push_back(run);
  }
  if (next() == Try::far_probe) std::ranges::reverse(found);
  return found;
}

void Prober::start_over() {
  if (next() != Try::near_probe || std::exchange(state_.last_near_probe, 0) == 0) state_.next = Try::in_order;
}

Prober::Verdict Prober::refused(const Refusal& refusal) {
  if (!refusal.was_in_pause) ++state_.pauses;
  if (refusal.kind == Try::near_probe) {
    state_.last_near_probe = refusal.first;
    state_.next = Try::far_probe;
  } else if (refusal.kind == Try::far_probe) {
    state_.next = Try::in_order;
  } else if (state_.blames_left > 0 && refusal.first <= state_.last_suspect) {
    // The probe may have used up the receiver's rate. From cron each turn takes a whole run, so only a
    // receiver that says so gets one.
    const bool may_be_rate = !impatient_ || refusal.asks_for_pause || refusal.names_rate;
    if (may_be_rate && state_.turns_left > 0) {
      --state_.turns_left;
      return Verdict::outage;
    }
    if (refusal.first != refusal.last) return Verdict::split;
    --state_.blames_left;
    return Verdict::blame;
  } else if (refusal.kind == Try::repeat || !refusal.was_in_pause) {
    if (std::exchange(state_.blames_left, 0) > 0) state_.refusals = 0;
    state_.last_suspect = refusal.last;
    if (++state_.refusals >= refusals_before_probes) {
      state_.next = Try::near_probe;
      // Each probe then takes a whole pause, during which the receiver may come back.
      if (refusal.asks_for_pause) state_.refusals = 0;
    } else if (impatient_ && !refusal.asks_for_pause && refusal.first == refusal.last) {
      state_.next = Try::repeat;
    }
  }
  return Verdict::outage;
}

void Prober::probe_got_through(std::int64_t position) {
  // A limit on the rate lets the suspect through within as many pauses as it kept the probe waiting.
  state_ = {.last_suspect = std::max(state_.last_suspect, position),
            .blames_left = blames_per_probe,
            .turns_left = impatient_ ? 1 : std::min(state_.pauses + 1, most_turns_before_blame)};
}

}  // namespace rowcall
