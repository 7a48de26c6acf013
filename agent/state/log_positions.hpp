#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <vector>

namespace rowcall::state {

// A set of positions in a log. It is kept as ranges, no two of which overlap or touch.
class LogPositions {
 public:
  LogPositions() = default;
  // From what bounds() gave.
  explicit LogPositions(const std::vector<std::int64_t>& bounds) {
    for (std::size_t index = 1; index < bounds.size(); index += 2) ends_[bounds[index - 1]] = bounds[index];
  }

  void add(std::int64_t position) { add_range(position, position + 1); }

  void add_range(std::int64_t first, std::int64_t end) {
    if (first >= end) return;
    auto next = ends_.upper_bound(first);
    auto range = next == ends_.begin() ? ends_.end() : std::prev(next);
    if (range == ends_.end() || range->second < first) range = ends_.emplace_hint(next, first, end);
    for (; next != ends_.end() && next->first <= end; next = ends_.erase(next))
      end = std::max(end, next->second);
    range->second = std::max(range->second, end);
  }

  // Leaves out the positions before `from`.
  void add_all(const LogPositions& other, std::int64_t from) {
    for (const auto& [first, end] : other.ends_) add_range(std::max(first, from), end);
  }

  void remove(std::int64_t position) { remove_range(position, position + 1); }

  void remove_range(std::int64_t first, std::int64_t end) {
    if (first >= end) return;
    for (auto next = ends_.lower_bound(end); next != ends_.begin() && std::prev(next)->second > first;) {
      const auto range = std::prev(next);
      if (range->second > end) next = ends_.emplace_hint(next, end, range->second);
      range->second = first;
      if (range->first >= first) ends_.erase(range);
    }
  }

  bool contains(std::int64_t position) const {
    const auto next = ends_.upper_bound(position);
    return next != ends_.begin() && position < std::prev(next)->second;
  }

  // Takes out the range that begins here, and gives the first position after it.
  std::int64_t skip_from(std::int64_t position) {
    const auto range = ends_.extract(position);
    return range ? range.mapped() : position;
  }

  bool empty() const { return ends_.empty(); }
  // Each is a first position and the one after the last.
  const std::map<std::int64_t, std::int64_t>& ranges() const { return ends_; }

  std::int64_t size() const {
    std::int64_t count = 0;
    for (const auto& [first, end] : ends_) count += end - first;
    return count;
  }

  std::vector<std::int64_t> bounds() const {
    std::vector<std::int64_t> all;
    for (const auto& [first, end] : ends_) all.insert(all.end(), {first, end});
    return all;
  }

  bool operator==(const LogPositions&) const = default;

 private:
  std::map<std::int64_t, std::int64_t> ends_;  // By the range's first position.
};

}  // namespace rowcall::state
