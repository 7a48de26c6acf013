#pragma once

#include <array>
#include <memory>
#include <set>

#include "cursor/stored/cursor_store.hpp"

namespace rowcall {

// A table's store that remembers the few spans which every poll asks for, so that a poll which finds a row
// reads nothing of the state. Like a source's progress, they are good from a load() for as long as the store
// takes each checkpoint: it refuses the first after another writer's.
class RememberedSpans final : public CursorStore {
 public:
  explicit RememberedSpans(std::unique_ptr<CursorStore> store) : store_(std::move(store)) {}

  // Every checkpoint that is committed must be noted.
  void note_saved(const CursorEdit& edit);

  Saved load() override;
  std::vector<Span> spans_after(Position position, int most) override {
    return chain(position, most, forward);
  }
  std::vector<Span> spans_upto(Position position, int most) override {
    return chain(position, most, backward);
  }
  std::int64_t rows_in_spans() override;
  std::vector<Fingerprints> fingerprints_of(std::span<const Span> spans) override;

  std::vector<Bucket> buckets_after(Position position, int most) override {
    return store_->buckets_after(std::move(position), most);
  }
  std::vector<Fingerprints> fingerprints_of(std::span<const Bucket> buckets) override {
    return store_->fingerprints_of(buckets);
  }
  std::vector<std::optional<CopiedRow>> copied_rows(std::span<const std::string> keys,
                                                    std::size_t most_bytes) override {
    return store_->copied_rows(keys, most_bytes);
  }
  std::vector<std::string> keys_without_bucket(const std::string& after, int most) override {
    return store_->keys_without_bucket(after, most);
  }

 private:
  enum Direction : std::uint8_t { forward, backward };

  struct Known {
    std::array<std::string, 2> bounds;  // Encoded, and by the direction in which each is the nearer one.
    bool dense = false;
    Digest digest;
  };

  std::vector<Span> chain(const Position& position, int most, Direction direction);
  void add(const Span& span);
  void drop(const std::string& bound, Direction direction);
  std::int64_t rows_in_known() const;
  void forget();

  const std::unique_ptr<CursorStore> store_;
  std::vector<Known> known_;
  std::array<std::set<std::string>, 2> ends_;  // By direction: no span goes on from these positions.
  std::optional<std::int64_t> rows_;
  std::optional<std::pair<std::string, Fingerprints>> last_put_;  // By its start.
};

}  // namespace rowcall
