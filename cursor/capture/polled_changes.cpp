#include "cursor/capture/polled_changes.hpp"

#include "core/event/key_text.hpp"

namespace rowcall::capture {
namespace {

// To forget a change only repeats it.
constexpr std::size_t most_polled_rows = 200'000;

std::size_t hash_of_change(const Change& change) {
  return std::hash<std::string>()(std::string(name_of(change.kind)) + change.old_row + change.row);
}

}  // namespace

void PolledChanges::add(const std::vector<Change>& polled) {
  for (const Change& change : polled) {
    if (hashes_.size() == most_polled_rows) hashes_.clear();
    hashes_[key_.empty() ? change.row : key_in_text(change.row, key_)] = hash_of_change(change);
  }
}

void PolledChanges::drop_from(std::vector<Change>& logged) {
  if (hashes_.empty()) return;
  std::erase_if(logged, [&](const Change& change) {
    const auto polled = hashes_.extract(key_.empty() ? change.row : key_in_text(change.row, key_));
    return polled && polled.mapped() == hash_of_change(change);
  });
}

}  // namespace rowcall::capture
