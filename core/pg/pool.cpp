#include "core/pg/pool.hpp"

// Closing may wait for the network, so each `closing` is made before the lock and goes after it.
namespace rowcall::pg {

Pool::Loan::Loan(Pool& pool) : pool_(pool) {
  const std::lock_guard lock(pool.mutex_);
  if (pool.idle_.empty()) pool.idle_.emplace_front(pool.database_);
  slot_ = pool.idle_.begin();
  pool.lent_.splice(pool.lent_.begin(), pool.idle_, slot_);
}

Pool::Loan::~Loan() {
  std::list<Slot> closing;
  const std::lock_guard lock(pool_.mutex_);
  slot_->returned = Stopwatch::now();
  std::list<Slot>& home = slot_->is_spoilt ? closing : pool_.idle_;
  home.splice(home.begin(), pool_.lent_, slot_);
}

std::size_t Pool::loans() {
  const std::lock_guard lock(mutex_);
  return lent_.size();
}

void Pool::close_spare_connections() {
  std::list<Slot> closing;
  const std::lock_guard lock(mutex_);
  while (idle_.size() > 1 && since(idle_.back().returned) > std::chrono::seconds(10))
    closing.splice(closing.end(), idle_, std::prev(idle_.end()));
}

void Pool::cut_off() {
  std::list<Slot> closing;
  const std::lock_guard lock(mutex_);
  closing.swap(idle_);
  for (Slot& slot : lent_) {
    slot.is_spoilt = true;
    slot.connection.interrupt();
  }
}

}  // namespace rowcall::pg
