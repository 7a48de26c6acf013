#pragma once

#include "agent/state/sink_store.hpp"

namespace rowcall {

// Tells an outage from events that always draw an outage's answer, here called a refusal. It is pure, and its
// state is saved with the sink's place, so that it also gets on from one `run --once` to the next.
// An event is blamed only if another entity's event, the probe, has got through, and it is then refused for
// longer than the probe had to wait. The first event in order is always tried ahead of a probe, so a receiver
// that has merely come back nearly always gets its events in order.
// Other events do not wait for that proof: each refusal of the suspect is followed by another probe, and an
// event that comes during a pause is probed at once. `run --once` does neither, so that part is not saved.
class Prober {
 public:
  using Try = state::Probing::Try;
  using Runs = std::list<state::Run>;

  struct Refusal {
    Try kind = Try::in_order;
    std::int64_t first = 0;  // The positions of the refused events.
    std::int64_t last = 0;
    bool asks_for_pause = false;
    bool was_in_pause = false;  // It was in flight beside a try that was refused before.
    bool names_rate = false;
  };
  enum class Verdict { outage, split, blame };

  // The state outlives it. One that is `impatient` has no back-off to wait for.
  Prober(state::Probing& state, bool impatient) : state_(state), impatient_(impatient) {
    // A repeat follows its refusal at once or not at all.
    if (state_.next == Try::repeat) state_.next = Try::in_order;
  }

  // Any other than `in_order` is made without waiting for the back-off.
  Try next() const { return state_.next; }
  // If so, one try is made at a time.
  bool is_in_doubt() const {
    return state_.refusals > 0 || state_.blames_left > 0 || next() != Try::in_order;
  }
  // The runs that could be the next probe, the best first. None has an earlier run of its entity or row.
  std::vector<Runs::iterator> candidates(Runs& ready) const;
  // Whether a newcomer would end this pause early, by a repeat and then probes. That happens once in a pause.
  bool awaits_newcomer() const {
    return next() == Try::in_order && (round_ == Round::search || round_ == Round::turn);
  }
  // Whether a candidate is newer than all that has been refused.
  bool has_newcomer(Runs& ready) const;
  // No candidate could be tried. Near probes begin at the front again, or else the back-off is waited out.
  void start_over();

  Verdict refused(const Refusal& refusal);
  void probe_got_through(std::int64_t position);
  // An event got through in its order, or the receiver cannot be reached at all.
  void reset() {
    state_ = {};
    round_ = Round::none;
  }

 private:
  // The probes that follow the last refusal of the suspect.
  enum class Round {
    none,
    search,    // A near and a far one, since none has got through yet.
    turn,      // Just one, since more might use up a rate that the suspect needs.
    newcomer,  // A near and a far one, ahead of their time.
  };

  state::Probing& state_;
  const bool impatient_;
  Round round_ = Round::none;
  Try probe_of_turn_ = Try::near_probe;  // The kind that got through last, or else that was not refused last.
  std::int64_t newest_refused_ = 0;
  int probes_through_ = 0;  // While the suspect has been refused.
};

}  // namespace rowcall
