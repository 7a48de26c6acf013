#pragma once

#include <cstdint>
#include <set>
#include <span>

namespace rowcall {

// Halves a batch that was refused as a whole, until its bad events are alone. It is pure.
// No try crosses a cut, and each split puts a new cut inside its batch, so splitting ends. The runs stay in
// their queue and in their order, so after a crash a batch is merely split again.
class Splitter {
 public:
  // At least two positions, rising.
  void split(std::span<const std::int64_t> batch) {
    cuts_.insert({batch[batch.size() / 2 - 1], batch.back()});
  }
  bool separates(std::int64_t earlier, std::int64_t later) const {
    const auto cut = cuts_.lower_bound(earlier);
    return cut != cuts_.end() && *cut < later;
  }
  // No earlier run is left to try.
  void forget_before(std::int64_t position) { cuts_.erase(cuts_.begin(), cuts_.lower_bound(position)); }
  bool is_splitting() const { return !cuts_.empty(); }

 private:
  std::set<std::int64_t> cuts_;  // A try ends at these positions.
};

}  // namespace rowcall
