#pragma once

#include "cursor/capture/log_reader.hpp"

namespace rowcall::capture {

// A table's description and its log, which it keeps in step with the catalog.
class CapturedTable {
 public:
  // All outlive it. The last two are the job's progress, as it is at each call.
  CapturedTable(const TableSpec& spec, ServerReader& server, const ColumnHistory& history,
                const std::optional<CaptureProgress>& progress)
      : spec_(spec), server_(server), history_(history), progress_(progress) {}

  // A pattern's table that has been dropped is described as the progress remembers it.
  void describe(pg::Connection& connection);
  // Gives nothing if there is no log that this role may read.
  std::optional<Look> try_look(pg::Connection& connection);
  Look look(pg::Connection& connection);
  // The next look begins with a description.
  void forget_log() { reader_.reset(); }

  bool has_log() const { return reader_.has_value(); }
  bool is_dropped() const;
  LogReader& reader() { return *reader_; }
  const TableShape* shape() const { return shape_ ? &*shape_ : nullptr; }

  // Gives the reason why `rowcall capture` has to be run again, or nothing.
  std::string flaw_in(const Look& seen) const;
  Error needs_sql(const std::string& flaw) const;
  Error missing_log() const;

 private:
  bool has_started() const { return progress_ && !progress_->log.empty(); }

  const TableSpec& spec_;
  ServerReader& server_;
  const ColumnHistory& history_;
  const std::optional<CaptureProgress>& progress_;
  std::optional<TableShape> shape_;
  Stopwatch::time_point described_;
  std::optional<LogReader> reader_;
};

}  // namespace rowcall::capture
