#pragma once

#include <span>

#include "cursor/progress.hpp"

namespace rowcall {

// A hash, made by the server, by which a row is recognised.
using Fingerprint = std::int64_t;
using Fingerprints = std::vector<Fingerprint>;

// The count and wrapping sum of some fingerprints, which tell whether two sets of rows are the same.
struct Digest {
  std::int64_t count = 0;
  std::uint64_t sum = 0;

  static Digest of(const Fingerprints& all) {
    Digest digest{std::ssize(all)};
    for (const Fingerprint fingerprint : all) digest.sum += static_cast<std::uint64_t>(fingerprint);
    return digest;
  }
  bool operator==(const Digest&) const = default;
};

// Neighbouring rows in the order of the cursor, or else the key, that have been taken. Each span begins where
// another ends.
struct Span {
  Position after;
  Position upto;
  bool dense = false;  // Every integer in it is taken, so it needs no fingerprints and no poll rereads it.
  Digest digest;       // The store computes this, but for a dense span it keeps the count that it is given.
};

// Neighbouring rows of the copy in key order. Together a table's buckets cover every key.
struct Bucket {
  Position after;
  Position upto;
  std::int64_t id = 0;
  Digest digest;  // The store keeps this, and the size of the rows' JSON, in step with the bucket's rows.
  std::int64_t bytes = 0;
};

// The bucket of a copied row whose place is not known; only the server can order keys.
constexpr std::int64_t no_bucket = 0;

struct CopiedRow {
  std::string key;  // An encoded Position.
  std::int64_t bucket = no_bucket;
  Fingerprint fingerprint = 0;
  std::string json;         // This is empty for a row outside the job's `where`.
  bool never_read = false;  // The row has always been too large or too deep, so `json` only names it.
};

// Reads what is saved for one table of a job. Each call may cost a round trip, so each deals in pages.
class CursorStore {
 public:
  struct Saved {
    std::int64_t revision = 0;         // Each checkpoint raises it by one.
    std::optional<Progress> progress;  // There is none before the first poll.
  };

  virtual ~CursorStore() = default;

  // Throws Damaged if the progress cannot be decoded; revision() works even then.
  virtual Saved load() = 0;
  virtual std::int64_t revision() = 0;

  // Each gives up to `most` adjoining ranges, the nearest to `position` first.
  virtual std::vector<Span> spans_after(Position position, int most) = 0;
  virtual std::vector<Span> spans_upto(Position position, int most) = 0;
  virtual std::vector<Bucket> buckets_after(Position position, int most) = 0;
  virtual std::int64_t rows_in_spans() = 0;
  // Each gives one list, in no order, for each range.
  virtual std::vector<Fingerprints> fingerprints_of(std::span<const Span> spans) = 0;
  virtual std::vector<Fingerprints> fingerprints_of(std::span<const Bucket> buckets) = 0;

  // Gives one entry for each key, but ends with the row that takes their JSON past `most_bytes`.
  virtual std::vector<std::optional<CopiedRow>> copied_rows(std::span<const std::string> keys,
                                                            std::size_t most_bytes) = 0;
  // Gives up to `most` keys above `after`, in their order as bytes, but shorter numbers before longer ones.
  virtual std::vector<std::string> keys_without_bucket(const std::string& after, int most) = 0;
};

}  // namespace rowcall
