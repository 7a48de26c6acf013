#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/event/event.hpp"
#include "cursor/position.hpp"
#include "cursor/progress.hpp"

// How a poller remembers one table, and hands over what it found.
namespace rowcall {

// A hash, made by the server, by which a row is recognised.
using Fingerprint = std::int64_t;

// Neighbouring rows in cursor order that have been taken. Each span begins where another ends.
struct Span {
  Position after;
  Position upto;
  bool dense = false;  // Every integer in it is taken, so it needs no fingerprints and no second look.
  std::vector<Fingerprint> taken;
};

// Neighbouring rows in key order. Together a table's buckets cover every key.
struct Bucket {
  Position after;
  Position upto;
  std::int64_t id = 0;
};

// The bucket of a copied row whose place is not known; only the server can order keys.
constexpr std::int64_t no_bucket = 0;

struct CopiedRow {
  std::string key;  // An encoded Position.
  std::int64_t bucket = no_bucket;
  Fingerprint fingerprint = 0;
  std::string json;  // Empty for a row outside the job's `where`.
};

struct Change {
  EventKind kind = EventKind::insert;
  std::string row;
  std::string old_row;
  std::string plain_key;  // entity_of(row, key) where that is known without parsing the row, else empty.
  std::string cursor;     // Empty if a sweep found it.
  bool by_filter = false;
  std::string fault;
  std::uint32_t xmin = 0;  // Zero unless asked for.
};

// What one page adds to the memory. It is applied whole or not at all, in the order of these members.
struct Step {
  bool forget_spans = false;
  bool forget_copy = false;
  std::vector<Position> drop_spans;  // By `after`.
  std::vector<Span> put_spans;
  std::vector<Position> drop_buckets;  // By `after`.
  std::vector<Bucket> put_buckets;
  std::vector<std::pair<std::int64_t, std::int64_t>> move_buckets;  // All rows of the first, to the second.
  std::vector<std::pair<std::string, std::int64_t>> move_rows;      // A key, to a bucket.
  std::vector<CopiedRow> put_rows;
  std::vector<std::string> drop_rows;
  std::vector<Change> changes;
  bool must_last = false;  // Sync it even if there are no changes.

  bool is_empty() const {
    return !forget_spans && !forget_copy && !must_last && drop_spans.empty() && put_spans.empty() &&
           drop_buckets.empty() && put_buckets.empty() && move_buckets.empty() && move_rows.empty() &&
           put_rows.empty() && drop_rows.empty() && changes.empty();
  }
};

class Memory {
 public:
  virtual ~Memory() = default;

  // Nothing before the first poll.
  virtual std::optional<Progress> load() = 0;
  // Throws if the progress was changed from outside since it was loaded.
  virtual void save(const Progress& progress, const Origin& origin, Step step) = 0;

  virtual std::optional<Span> span_after(const Position& position) = 0;
  virtual std::optional<Span> span_upto(const Position& position) = 0;

  virtual std::optional<Bucket> bucket_after(const Position& position) = 0;
  virtual std::vector<Fingerprint> fingerprints_in(std::int64_t bucket) = 0;
  virtual std::int64_t bytes_in(std::int64_t bucket) = 0;
  // Up to `most` keys above `after`, in their own order as bytes.
  virtual std::vector<std::string> keys_in(std::int64_t bucket, const std::string& after, int most) = 0;
  virtual std::optional<CopiedRow> copied_row(const std::string& key) = 0;
};

}  // namespace rowcall
