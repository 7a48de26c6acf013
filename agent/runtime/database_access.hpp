#pragma once

#include "agent/runtime/admission.hpp"
#include "agent/runtime/sweep_share.hpp"
#include "core/pg/pool.hpp"

namespace rowcall {

// What the jobs of one database share. Thread-safe.
class DatabaseAccess {
 public:
  class Loan {
   public:
    // Polls are as few as their threads, and so need no turn. Sinks may be hundreds, and name their subject.
    explicit Loan(DatabaseAccess& access, const std::optional<std::string>& subject = std::nullopt)
        : turn_(access.admission_, subject), loan_(access.pool_) {
      if (access.is_interrupted_) (*loan_).interrupt();
    }

    pg::Connection& operator*() const { return *loan_; }

   private:
    Admission::Turn turn_;
    pg::Pool::Loan loan_;
  };

  explicit DatabaseAccess(pg::Database database) : pool_(std::move(database)) {}

  const pg::Database& database() const { return pool_.database(); }
  Sources& sources() { return sources_; }
  Admission& admission() { return admission_; }
  SweepShare& sweep_share() { return sweep_share_; }

  void close_spare_connections() { pool_.close_spare_connections(); }
  // Makes every statement fail, now and later.
  void interrupt() {
    is_interrupted_ = true;
    pool_.cut_off();
  }

 private:
  pg::Pool pool_;
  Sources sources_;
  Admission admission_{pool_.database().timeout};
  SweepShare sweep_share_;
  std::atomic<bool> is_interrupted_ = false;
};

}  // namespace rowcall
