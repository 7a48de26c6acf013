#pragma once

#include <algorithm>
#include <cstddef>

#include "core/time.hpp"

namespace rowcall {

// How many items to ask for at once, where their cost is known only afterwards. It is pure.
// It shrinks at once but grows by steps, since a few cheap items say little about the next thousand.
class AdaptiveSize {
 public:
  AdaptiveSize(std::size_t first, std::size_t most, std::size_t growth = 8)
      : size_(first), most_(most), growth_(growth) {}

  std::size_t get() const { return size_; }
  void set(std::size_t size) { size_ = std::clamp(size, std::size_t{1}, most_); }
  void shrink() { set(size_ / growth_); }
  // There seems to be room for this many.
  void fit(std::size_t room) { set(std::min(room, size_ * growth_)); }
  // The last items took this long. `allowed` is given the least time that any have taken, which is about the
  // fixed cost of asking, and tells how long the next may take.
  void fit_time(Stopwatch::duration took, const auto& allowed) {
    took = std::max(took, Stopwatch::duration(1));
    quickest_ = std::min(quickest_, took);
    fit(Stopwatch::duration(allowed(quickest_)) * size_ / took);
  }
  Stopwatch::duration quickest() const { return quickest_; }

 private:
  std::size_t size_;
  std::size_t most_;
  std::size_t growth_;
  Stopwatch::duration quickest_ = Stopwatch::duration::max();
};

}  // namespace rowcall
