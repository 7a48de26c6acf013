#pragma once

#include <span>

#include "core/error.hpp"
#include "cursor/stored/position.hpp"

namespace rowcall {

// What was saved for a table does not hold together.
class Damaged : public Error {
 public:
  explicit Damaged(const std::string& how)
      : Error("the saved cursor is damaged: " + how,
              "restore the state file from a backup, or move the cursor with `rowcall reset`") {}
};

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
  // Its list holds the cells of a SetSketch in place of fingerprints, so the store keeps the digest that it
  // is given, and rows_in_spans() leaves it out.
  bool is_folded = false;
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

// Changes to what a CursorStore holds. They are applied in the order of these members.
struct CursorEdit {
  bool forget_spans = false;
  bool forget_copy = false;
  std::vector<Position> drop_spans;                      // Each is named by its `after`.
  std::vector<std::pair<Span, Fingerprints>> put_spans;  // Each replaces those that share a bound with it.
  std::vector<Bucket> put_buckets;                       // One whose id is known keeps its rows.
  std::vector<std::pair<std::int64_t, std::int64_t>> merge_buckets;  // The second takes the first's rows.
  std::vector<std::pair<std::string, std::int64_t>> move_rows;       // The key goes to the bucket.
  std::vector<CopiedRow> put_rows;
  std::vector<std::string> drop_rows;
  // The bucket keeps only the rows with these keys, and its others go to `no_bucket`.
  std::vector<std::pair<std::int64_t, std::vector<std::string>>> trim_buckets;
  bool has_gone_back = false;  // New rows may now get cursor values that others have had.

  bool is_empty() const {
    return !forget_spans && !forget_copy && drop_spans.empty() && put_spans.empty() && put_buckets.empty() &&
           merge_buckets.empty() && move_rows.empty() && put_rows.empty() && drop_rows.empty() &&
           trim_buckets.empty() && !has_gone_back;
  }
};

// What a source wants saved with a batch. Only the source that wrote `progress` knows what it means.
struct Checkpoint {
  std::string progress;
  std::int64_t revision = 0;  // The stored revision that this follows. A store refuses it at any other.
  CursorEdit edit;
  bool is_durable = false;  // It must be synced even if its batch has no changes.
};

// Reads what is saved for one table of a job. Each call may cost a round trip, so each deals in pages.
class CursorStore {
 public:
  struct Saved {
    std::int64_t revision = 0;            // Each checkpoint raises it by one.
    std::optional<std::string> progress;  // The last checkpoint's. There is none before the first poll.
  };

  virtual ~CursorStore() = default;

  virtual Saved load() = 0;

  // Each gives up to `most` adjoining ranges, the nearest to `position` first.
  virtual std::vector<Span> spans_after(Position position, int most) = 0;
  virtual std::vector<Span> spans_upto(Position position, int most) = 0;
  virtual std::vector<Bucket> buckets_after(Position position, int most) = 0;
  virtual std::int64_t rows_in_spans() = 0;
  // Each gives one list for each range. That of a span is in the order in which it was put.
  virtual std::vector<Fingerprints> fingerprints_of(std::span<const Span> spans) = 0;
  virtual std::vector<Fingerprints> fingerprints_of(std::span<const Bucket> buckets) = 0;

  // Gives one entry for each key, but ends with the row that takes their JSON past `most_bytes`.
  virtual std::vector<std::optional<CopiedRow>> copied_rows(std::span<const std::string> keys,
                                                            std::size_t most_bytes) = 0;
  // Gives up to `most` keys above `after`, in their order as bytes, but shorter numbers before longer ones.
  virtual std::vector<std::string> keys_without_bucket(const std::string& after, int most) = 0;
};

}  // namespace rowcall
