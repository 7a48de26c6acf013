#pragma once

#include "agent/pipeline/chosen_rows.hpp"

namespace rowcall {

// Lists the rows of one table that a replay is to send. Each sink reads them again when it has time for them.
class Replay {
 public:
  struct Page {
    state::Refill rows;
    std::vector<Event> faulty;  // Those without a key that can never be sent.
  };

  // The first three outlive it, and the store knows the table.
  Replay(const JobConfig& job, state::JobStore& store, DatabaseAccess& database, const TableSpec& table,
         const std::string& condition);

  bool has_more() const { return has_more_; }
  // The next rows that fire. Throws Error.
  Page next_page();

 private:
  std::optional<std::string> key_to_find(const Event& event) const;

  const JobConfig& job_;
  const DatabaseAccess::Loan connection_;
  ChosenRowsReader reader_;
  RowChoice choice_;
  bool has_more_ = true;
};

}  // namespace rowcall
