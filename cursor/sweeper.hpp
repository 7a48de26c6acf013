#pragma once

#include "cursor/poll_context.hpp"

namespace rowcall {

// Compares the whole table with its copy, a bucket at a time; the first sweep builds the copy.
// Invariant: each bucket before `resume` held just the table's rows when this sweep came to it. A row that
// has gone from its bucket waits in `no_bucket`, and is deleted only once a lookup has not found its key.
class Sweeper {
 public:
  explicit Sweeper(PollContext& poll) : poll_(poll), progress_(*poll.progress.copy) {}

  // Tells whether the copy is out of step with the job or the table's columns, so that nothing may use it.
  bool is_needed_first() const;
  // Starts a sweep, or goes on with one.
  Generator<Batch> sweep();

 private:
  void start_or_resume();
  void set_mode(CompareMode mode);
  Generator<Batch> compare_buckets();
  Generator<Batch> read_bucket(const Bucket& bucket, Fingerprints& copied);
  void finish_bucket(const Bucket& bucket);
  Generator<Batch> find_deleted_rows();

  PollContext& poll_;
  CopyProgress& progress_;
  CompareMode mode_ = CompareMode::normal;
  std::optional<RangeReader> reader_;
};

}  // namespace rowcall
