#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "agent/runtime/lanes.hpp"
#include "agent/runtime/scheduler.hpp"

namespace rowcall {

// Runs one piece of work on a pool, never twice at once. After a reload the new work starts only when the old
// has finished, so the two never deliver the same event. Thread-safe.
class Strand : public std::enable_shared_from_this<Strand> {
 public:
  // The scheduler outlives it.
  explicit Strand(Scheduler& scheduler) : scheduler_(scheduler) {}
  Strand(const Strand&) = delete;
  ~Strand() { scheduler_.reschedule(*this, wake_, {}); }

  // Stops the present work. The new one runs at the next wake().
  void assign(std::shared_ptr<Work> work, Lanes lanes);
  // The same for work that is made when it is woken. A service drops it whenever it is spent, so that
  // thousands of idle ones take no memory. The function must not block or throw.
  using MakeWork = std::function<std::shared_ptr<Work>()>;
  void assign_on_demand(MakeWork make_work, Lanes lanes);
  void stop();
  void wake();
  void wake_if_due(Moment now);

  bool is_idle();
  std::shared_ptr<Work> work();

 private:
  bool has_work() const { return work_ || make_work_; }
  void adopt(std::shared_ptr<Work> work);
  void retire();
  void wake_locked();
  void post();
  void run(const Lanes& lanes, Lanes::Pace pace);

  Scheduler& scheduler_;
  std::mutex mutex_;
  std::optional<Lanes> lanes_;
  Lanes::Pace pace_ = Lanes::Pace::starting;
  std::shared_ptr<Work> work_;
  MakeWork make_work_;
  std::vector<std::shared_ptr<Work>> retiring_;
  Wake wake_;  // As the scheduler has it.
  bool running_ = false;
  bool again_ = false;
};

}  // namespace rowcall
