#pragma once

#include <cstdint>

namespace rowcall::state {

// The room where the state is kept. rowcall cannot see a server's disk, so this one always has room.
class Disk {
 public:
  virtual ~Disk() = default;

  virtual std::int64_t size_of_state() { return 0; }
  // Whether the state could not grow by this much without touching the reserve. Not within a transaction.
  virtual bool is_nearly_full(std::int64_t /*growth*/) { return false; }
  // For just before a commit. Throws Failure if the transaction has grown the state by more than may be.
  virtual void require_room(std::int64_t /*growth*/) {}
  // The most that the history may take, given what it takes now.
  virtual std::int64_t room_for_history(std::int64_t /*taken*/) { return INT64_MAX; }

  // A large change is made in steps, which are transactions that write about this much.
  virtual std::int64_t bytes_per_step() const { return std::int64_t{8} << 20; }
  // Each run may change a page of an index that no other run of the step does.
  std::int64_t runs_per_step() const { return bytes_per_step() / 4096; }
  // Call it before each step.
  virtual void make_room_for_a_step() {}
  virtual bool has_room_for_a_step() { return true; }

  // Shrinks the state by what has been deleted, and leaves no copy of a finished row behind.
  virtual void give_space_back() {}
};

}  // namespace rowcall::state
