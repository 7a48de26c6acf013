#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace rowcall {

// The slots of pages that are done with, which the next page fills again. So a drain allocates nothing for a
// row. The whole process keeps only a few, however many jobs it has. It is thread-safe.
template <typename Slots>
class SparePages {
 public:
  // A smaller page is not worth keeping, nor worth taking the slots of a large one.
  static constexpr std::size_t least_rows = 100;

  // The slots are as their last page has left them, and there may be any number.
  static Slots take(std::size_t rows) {
    if (rows < least_rows) return {};
    const std::lock_guard lock(mutex_);
    if (pages_.empty()) return {};
    Slots slots = std::move(pages_.back());
    pages_.pop_back();
    return slots;
  }

  static void give(Slots slots) {
    constexpr std::size_t most_pages = 2;
    if (slots.size() < least_rows) return;
    const std::lock_guard lock(mutex_);
    if (pages_.size() < most_pages) pages_.push_back(std::move(slots));
  }

 private:
  static inline std::mutex mutex_;
  static inline std::vector<Slots> pages_;
};

// Call it for each text of a slot that is done with, so that large rows leave nothing behind.
inline void trim_spare(std::string& text) {
  constexpr std::size_t most_bytes = 2048;
  if (text.capacity() > most_bytes) std::string().swap(text);
}

// Makes the slot as new, except that these texts of it keep their memory.
template <typename Slot, typename... Texts>
void renew_slot(Slot& slot, Texts&... texts) {
  [&](Texts... kept) {  // NOLINT(bugprone-use-after-move): the texts are made anew first.
    // This takes half as long as an assignment.
    std::destroy_at(&slot);
    ::new (&slot) Slot;
    ((kept.clear(), texts = std::move(kept)), ...);
  }(std::move(texts)...);
}

}  // namespace rowcall
