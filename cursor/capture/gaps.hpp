#pragma once

#include "cursor/capture/log_reader.hpp"

// Finds out whether a table can have changed without an entry in its log. It is pure.
namespace rowcall::capture {

// Gives the reason why `rowcall capture` has to be run again, or nothing.
std::string flaw_in(const Look& seen, const std::vector<std::string>& wanted_columns);

// Each finding goes into the progress's `gap`, unless that has one.
class GapFinder {
 public:
  // Without `wants_deletes`, rows that only go away are no gap. The progress outlives it.
  GapFinder(CaptureProgress& progress, bool wants_deletes)
      : progress_(progress), wants_deletes_(wants_deletes) {}

  // A window begins, at whose end the table has these parts. Gives the new ones that can hold rows.
  std::vector<TablePart> begin(std::vector<TablePart> present);
  void note(const Entry& entry);
  void end();
  void report(const std::string& gap);

 private:
  TablePart& part_of(const Entry& entry);

  CaptureProgress& progress_;
  const bool wants_deletes_;
  std::size_t last_part_ = 0;
};

}  // namespace rowcall::capture
