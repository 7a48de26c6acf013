#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "agent/runtime/alarm.hpp"
#include "agent/runtime/work.hpp"
#include "agent/runtime/worker_pool.hpp"

namespace rowcall {

// The main loop looks at every strand at least this often.
constexpr Duration longest_sleep{250};

// Runs one piece of work on a pool, never twice at once. After a reload the new work starts only when the old
// has finished, so the two never deliver the same event. Thread-safe.
class Strand : public std::enable_shared_from_this<Strand> {
 public:
  // The alarm rings whenever the main loop should not sleep on. With `ends_when_idle`, that is each time work
  // ends, and work runs only when it is woken, never because its time has come.
  Strand(const Alarm& alarm, bool ends_when_idle) : alarm_(alarm), ends_when_idle_(ends_when_idle) {}

  // Stops the present work. The new one, which may be null, runs at the next wake(). The pool outlives both.
  void assign(std::shared_ptr<Work> work, WorkerPool& pool);
  void stop();
  void wake();
  // Wakes it if its time has come. Otherwise gives the time until then, up to `longest_sleep`.
  Duration tend(Moment now);

  bool is_idle();
  std::shared_ptr<Work> work();

 private:
  void retire();
  void wake_locked();
  void run();

  const Alarm& alarm_;
  const bool ends_when_idle_;
  std::mutex mutex_;
  WorkerPool* pool_ = nullptr;
  std::shared_ptr<Work> work_;
  std::vector<std::shared_ptr<Work>> retiring_;
  Wake wake_;
  bool running_ = false;
  bool again_ = false;
};

}  // namespace rowcall
