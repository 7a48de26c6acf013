#pragma once

#include <compare>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "agent/state/codecs/compression.hpp"
#include "cursor/stored/cursor_store.hpp"

// How the rows of a copy are saved: a few neighbours together, compressed. These bytes, and the order of
// keys, are part of the state's format.
namespace rowcall::state {

// Orders keys so that rows which are neighbours on the server mostly are here too: as bytes, but numbers by
// their length first. Only speed depends on how well the two orders agree.
class KeyOrder {
 public:
  explicit KeyOrder(std::string_view key);
  // These sort as bytes in the same way.
  std::string encode() const { return static_cast<char>(rank_) + std::string(key_); }
  static KeyOrder decode(std::string_view bytes) { return KeyOrder(bytes.substr(1)); }

  std::string_view key() const { return key_; }
  std::strong_ordering operator<=>(const KeyOrder&) const = default;

 private:
  unsigned char rank_;
  std::string_view key_;
};

// A CopiedRow whose strings belong to someone else.
struct RowView {
  std::string_view key;
  std::int64_t bucket = no_bucket;
  Fingerprint fingerprint = 0;
  std::string_view json;
  bool never_read = false;

  static RowView of(const CopiedRow& row) {
    return {row.key, row.bucket, row.fingerprint, row.json, row.never_read};
  }
  CopiedRow copy() const { return {std::string(key), bucket, fingerprint, std::string(json), never_read}; }
  std::size_t size() const { return key.size() + json.size(); }
};

// A block as it is saved. Its rows' buckets and fingerprints can be read without decompressing it.
template <typename Bytes>
struct PackedBlock {
  Bytes fingerprints;  // These are as encode_fixed() gives them.
  Bytes layout;  // Each row has three numbers: its bucket, its key's size, and twice its JSON's + never_read.
  Bytes text;    // This is one zstd frame, with a checksum, of each row's key and JSON.
};

PackedBlock<std::string> pack_block(std::span<const RowView> rows, Packing packing);

// Cuts rows into blocks of like size. A row that is larger than a block gets one to itself.
std::vector<std::span<const RowView>> cut_into_blocks(std::span<const RowView> rows);
bool needs_own_block(const RowView& row);

// Throws Damaged, as RowBlock does, on bytes that pack_block() did not make.
void add_fingerprints(std::string_view fingerprints, std::string_view layout, std::int64_t bucket,
                      Fingerprints& list);

// The rows of one block, in KeyOrder. They point into this object.
class RowBlock {
 public:
  RowBlock() = default;
  explicit RowBlock(const PackedBlock<std::string_view>& packed);

  std::span<const RowView> rows() const { return rows_; }

 private:
  std::unique_ptr<char[]> text_;
  std::vector<RowView> rows_;
};

// Gives the number of `rows` that come before the key.
std::size_t rows_before(std::span<const RowView> rows, const KeyOrder& key);

}  // namespace rowcall::state
