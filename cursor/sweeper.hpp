#pragma once

#include <optional>

#include "cursor/comparison.hpp"
#include "cursor/poll.hpp"
#include "cursor/range_reader.hpp"

namespace rowcall {

// Compares the whole table with its copy, a bucket at a time; the first sweep builds the copy.
// Only a bucket whose digest differs is read, and a row is deleted only once a lookup has not found it.
class Sweeper {
 public:
  explicit Sweeper(const Poll& poll);

  // Whether the copy is out of step with the job or the table's columns, so that nothing else may use it.
  static bool is_needed_first(const Poll& poll);

  // Starts a sweep, or goes on with one. False if the pace stopped it.
  bool sweep();

 private:
  struct Batch {
    std::vector<Bucket> buckets;
    std::vector<RangeReader::Expectation> expected;
  };

  void start_or_resume();
  Silence silence_needed() const;
  void read_with(Silence silence);
  Batch batch_after(Position after) const;
  bool compare_buckets();
  int compare_page(const Page& page, const KnownRows& known, std::int64_t bucket, Step& step);
  bool read_bucket(const Bucket& bucket);
  void pass(const Bucket& bucket);
  bool join(const Bucket& earlier, Bucket& later);
  bool find_deleted_rows();

  const Poll& poll_;
  CopyProgress& progress_;
  Silence silence_ = Silence::none;
  bool reads_every_row_ = false;
  std::optional<RangeReader> reader_;
};

}  // namespace rowcall
