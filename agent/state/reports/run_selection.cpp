#include "agent/state/reports/run_selection.hpp"

#include <fmt/core.h>

#include <array>
#include <charconv>

namespace rowcall::state {

std::string RunPosition::text() const {
  return fmt::format("{}.{}.{}", time.time_since_epoch().count(), number, sink);
}

std::optional<RunPosition> RunPosition::parse(std::string_view text) {
  std::array<std::int64_t, 3> numbers{};
  const char* next = text.data();
  const char* const end = next + text.size();
  for (std::int64_t& number : numbers) {
    next = std::from_chars(next, end, number).ptr;
    if (next != end) ++next;
  }
  const RunPosition position{Time(Duration(numbers[0])), numbers[1], numbers[2]};
  return position.text() == text ? std::optional(position) : std::nullopt;
}

bool RunSelection::is_open_to(Time time) const {
  if (!keeps_newest_) return first_.size() < limit_;
  return newest_.size() <= limit_ || time >= newest_.begin()->first.time;
}

bool RunSelection::admits(const RunPosition& position) const {
  if (!keeps_newest_) return first_.size() < limit_;
  return (!after_ || position < *after_) && (newest_.size() <= limit_ || position > newest_.begin()->first);
}

void RunSelection::add(const RunPosition& position, RunReport run) {
  if (!keeps_newest_) return first_.push_back(std::move(run));
  newest_.emplace(position, std::move(run));
  if (newest_.size() > limit_ + 1) newest_.erase(newest_.begin());
}

RunPage RunSelection::page() && {
  RunPage page{std::move(first_)};
  if (newest_.size() > limit_) {
    newest_.erase(newest_.begin());
    if (!newest_.empty()) page.next = newest_.begin()->first;
  }
  for (auto run = newest_.rbegin(); run != newest_.rend(); ++run) page.runs.push_back(std::move(run->second));
  return page;
}

}  // namespace rowcall::state
