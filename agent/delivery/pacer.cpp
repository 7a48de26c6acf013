#include "agent/delivery/pacer.hpp"

#include <algorithm>
#include <utility>

namespace rowcall {
namespace {

constexpr Stopwatch::duration longest_burst = std::chrono::milliseconds(20);

}  // namespace

Pacer::Pacer(Stopwatch::duration gap, std::optional<Time> last_sent, Moment now)
    : gap_(gap), clock_seen_(now) {
  if (last_sent) note_sent(*last_sent, now);
}

void Pacer::note_sent(Time time, Moment now) {
  const std::lock_guard lock(mutex_);
  // The wall clock is rounded down, which must not shorten the gap.
  const Stopwatch::time_point sent = now.steady - std::max(now.wall - time - Duration(1), Duration(0));
  last_sent_ = std::max(sent, last_sent_.value_or(sent));
}

void Pacer::set_gap(Stopwatch::duration gap) {
  const std::lock_guard lock(mutex_);
  gap_ = gap;
}

std::optional<Moment> Pacer::admit(Sender sender, Moment now) {
  const std::lock_guard lock(mutex_);
  // The stopwatch stands still while the host is suspended.
  const Duration missed = -now.set_back_since(std::exchange(clock_seen_, now));
  if (last_sent_ && missed > std::chrono::seconds(1)) *last_sent_ -= missed;

  auto place = std::ranges::find(line_, sender);
  if (place == line_.end()) place = line_.insert(place, sender);
  const Stopwatch::time_point next = last_sent_ ? *last_sent_ + gap_ : now.steady;
  if (const Stopwatch::time_point turn = next + (place - line_.begin()) * gap_; turn > now.steady)
    return Moment{turn, now.wall + std::chrono::ceil<Duration>(turn - now.steady) + Duration(1)};
  // Any senders ahead of it have let their turns pass.
  line_.erase(line_.begin(), std::next(place));
  last_sent_ = std::max(next, now.steady - std::max(longest_burst - gap_, Stopwatch::duration(0)));
  return std::nullopt;
}

void Pacer::leave(Sender sender) {
  const std::lock_guard lock(mutex_);
  std::erase(line_, sender);
}

}  // namespace rowcall
