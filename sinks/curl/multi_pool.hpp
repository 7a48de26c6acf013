#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>

#include "sinks/curl/multi.hpp"

namespace rowcall::curl {

// The kept connections of all http sinks. A job holds a Multi only while it has requests in flight, so there
// are as many as there are jobs sending at the same moment. Each job drives its own on its own thread: no
// request changes threads, and a slow name server or handshake holds up no other job. Thread-safe.
class MultiPool {
 public:
  // One for each sink.
  struct Borrower {
    std::size_t concurrency = 1;
    // What is older may have been made with the certificates from before a reload.
    Stopwatch::time_point configured = Stopwatch::now();
  };

  struct Entry {
    Multi multi;
    Stopwatch::time_point made = Stopwatch::now();
    Stopwatch::time_point used;
    const Borrower* last_borrower = nullptr;  // Only compared.
    std::size_t most_concurrency = 0;
  };

  // The pool lasts for as long as anyone holds it.
  static std::shared_ptr<MultiPool> shared();

  // The one that this sink had last if that is idle, or else any. Throws Error.
  std::unique_ptr<Entry> take(const Borrower& borrower);
  void give_back(std::unique_ptr<Entry> entry);
  // Closes what has been idle for about a minute. give_back() does so too.
  void close_unused();

 private:
  std::mutex mutex_;
  std::list<std::unique_ptr<Entry>> idle_;  // The most recently used comes first.
};

}  // namespace rowcall::curl
