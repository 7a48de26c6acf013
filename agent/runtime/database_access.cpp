#include "agent/runtime/database_access.hpp"

namespace rowcall {
namespace {

constexpr int usual_sink_turns = 4;
constexpr int most_sink_turns = 16;
constexpr Duration sink_turn_patience{500};

}  // namespace

bool DatabaseAccess::has_turn_for(const std::string& table) const {
  int turns = 0;
  int unstuck = 0;
  for (const Slot& slot : leased_) {
    if (!slot.turn_began) continue;
    const bool is_stuck = since(*slot.turn_began) > sink_turn_patience;
    if (is_stuck && !table.empty() && slot.table == table) return false;
    ++turns;
    unstuck += static_cast<int>(!is_stuck);
  }
  return turns < most_sink_turns && unstuck < usual_sink_turns;
}

DatabaseAccess::Lease::Lease(DatabaseAccess& access, For user, const std::string& table) : access_(access) {
  std::unique_lock lock(access.mutex_);
  while (user == For::sink && !access.has_turn_for(table))
    access.turn_free_.wait_for(lock, sink_turn_patience / 2);
  if (access.idle_.empty()) access.idle_.emplace_front(access.database_);
  slot_ = access.idle_.begin();
  slot_->table = table;
  if (user == For::sink) slot_->turn_began = Stopwatch::now();
  access.leased_.splice(access.leased_.begin(), access.idle_, slot_);
  if (access.interrupted_) slot_->connection.interrupt();
}

DatabaseAccess::Lease::~Lease() {
  const std::lock_guard lock(access_.mutex_);
  slot_->returned = Stopwatch::now();
  access_.idle_.splice(access_.idle_.begin(), access_.leased_, slot_);
  if (std::exchange(slot_->turn_began, std::nullopt)) access_.turn_free_.notify_all();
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
