#include "agent/runtime/database_access.hpp"

namespace rowcall {

DatabaseAccess::Lease::Lease(DatabaseAccess& access, For user) : access_(access), user_(user) {
  std::unique_lock lock(access.mutex_);
  if (user == For::sink) access.turn_free_.wait(lock, [&] { return access.turns_left_ > 0; });
  if (access.idle_.empty()) access.idle_.emplace_front(access.database_);
  if (user == For::sink) --access.turns_left_;
  slot_ = access.idle_.begin();
  access.leased_.splice(access.leased_.begin(), access.idle_, slot_);
  if (access.interrupted_) slot_->connection.interrupt();
}

DatabaseAccess::Lease::~Lease() {
  const std::lock_guard lock(access_.mutex_);
  slot_->returned = Stopwatch::now();
  access_.idle_.splice(access_.idle_.begin(), access_.leased_, slot_);
  if (user_ == For::sink) ++access_.turns_left_;
  access_.turn_free_.notify_one();
}

void DatabaseAccess::close_spare_connections() {
  constexpr auto spare_after = std::chrono::seconds(10);
  const std::lock_guard lock(mutex_);
  while (idle_.size() > 1 && since(idle_.back().returned) > spare_after) idle_.pop_back();
}

void DatabaseAccess::interrupt() {
  const std::lock_guard lock(mutex_);
  interrupted_ = true;
  for (Slot& slot : leased_) slot.connection.interrupt();
}

}  // namespace rowcall
