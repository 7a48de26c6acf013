#pragma once

#include <functional>
#include <map>

#include "agent/state/codecs/row_block.hpp"
#include "agent/state/sql/engine.hpp"

namespace rowcall::state {

// The rows of one table's copy, in compressed blocks. Each call runs in the caller's transaction, and holds
// a bounded number of blocks in memory.
// Invariant: no block is empty, and in KeyOrder each one's rows come before the next one's first key, so an
// index of the first keys finds any row. `bucket_blocks` lists just the blocks that hold rows of a bucket.
class CopiedRows {
 public:
  struct Edit {
    enum class Kind { move, put, drop };
    Kind kind;
    RowView row;  // A move needs only the key and the new bucket, and a drop only the key.
  };

  // What a bucket's rows add up to. The sums wrap around.
  struct Totals {
    std::uint64_t count = 0, sum = 0, bytes = 0;
  };
  using Gains = std::map<std::int64_t, Totals>;

  CopiedRows(Engine& state, std::int64_t table) : state_(state), table_(table) {}

  // Applies the edits of each key in their order, and adds to `gains` what each bucket has gained by them.
  void apply(std::span<const Edit> edits, Gains& gains);
  void forget();
  void for_each(const std::function<void(const RowView&)>& action);

  // This is CursorStore::copied_rows().
  std::vector<std::optional<CopiedRow>> find(std::span<const std::string> keys, std::size_t most_bytes);
  std::vector<Fingerprints> fingerprints_in(std::span<const Bucket> buckets);
  // Gives up to `most` keys above `after`, in KeyOrder.
  std::vector<std::string> keys_in(std::int64_t bucket, std::string_view after, std::size_t most);

 private:
  struct Located;
  struct Update {
    std::int64_t id;
    PackedBlock<std::string> block;
  };
  class Walk;

  Located locate(const KeyOrder& key);
  void write_updates();
  RowBlock read(std::int64_t id);
  void replace(const Located& place, const RowBlock& old, std::span<const RowView> rows, Packing packing);

  Engine& state_;
  std::int64_t table_;
  std::vector<Update> updates_;  // Of blocks that keep their first key. These are written many at a time.
};

}  // namespace rowcall::state
