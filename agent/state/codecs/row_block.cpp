#include "agent/state/codecs/row_block.hpp"

#include <algorithm>

#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/errors.hpp"

namespace rowcall::state {
namespace {

// One update unpacks and packs a whole block, which at this size takes about as long as writing its page.
constexpr std::size_t block_bytes = 4096;
constexpr std::size_t numbers_per_row = 3;

// A row's fingerprint and layout count too, so that a block of bare keys is no larger than any other.
std::size_t weight_in_block(const RowView& row) {
  constexpr std::size_t beside_text = 12;
  return row.size() + beside_text;
}

[[noreturn]] void refuse_block() {
  throw Damaged("a block of its copy cannot be read");
}

std::vector<std::int64_t> decode_layout(std::string_view layout, std::size_t rows) try {
  std::vector<std::int64_t> numbers = decode_numbers(layout);
  if (rows == 0 || numbers.size() != rows * numbers_per_row) refuse_block();
  return numbers;
} catch (const Failure&) {
  refuse_block();
}

}  // namespace

KeyOrder::KeyOrder(std::string_view key) : key_(key) {
  const bool is_number = std::ranges::all_of(
      key, [](char c) { return (c >= '0' && c <= '9') || c == '\0' || c == '>' || c == '-' || c == '.'; });
  rank_ = is_number ? std::min<std::size_t>(key.size(), 255) : 0;
}

PackedBlock<std::string> pack_block(std::span<const RowView> rows, Packing packing) {
  std::size_t size = 0;
  for (const RowView& row : rows) size += row.size();
  std::string text;
  text.reserve(size);
  Fingerprints fingerprints;
  fingerprints.reserve(rows.size());
  std::vector<std::int64_t> layout;
  layout.reserve(rows.size() * numbers_per_row);
  for (const RowView& row : rows) {
    fingerprints.push_back(row.fingerprint);
    layout.insert(layout.end(),
                  {row.bucket, std::ssize(row.key), 2 * std::ssize(row.json) + (row.never_read ? 1 : 0)});
    text.append(row.key).append(row.json);
  }
  return {encode_fixed(fingerprints), encode(layout), compress_text(text, packing)};
}

bool needs_own_block(const RowView& row) {
  return weight_in_block(row) > block_bytes;
}

std::vector<std::span<const RowView>> cut_into_blocks(std::span<const RowView> rows) {
  std::vector<std::span<const RowView>> blocks;
  while (!rows.empty()) {
    std::size_t count = 0;
    std::size_t left = 0;
    for (; count < rows.size() && !needs_own_block(rows[count]); ++count)
      left += weight_in_block(rows[count]);
    std::span<const RowView> run = rows.first(std::max<std::size_t>(count, 1));
    rows = rows.subspan(run.size());
    // Rounding lets a block grow by half before it is cut in two.
    for (std::size_t parts = (left + block_bytes / 2) / block_bytes; parts > 1 && run.size() > 1; --parts) {
      std::size_t taken = 0;
      std::size_t weight = 0;
      while (taken + 1 < run.size() && weight < left / parts) weight += weight_in_block(run[taken++]);
      blocks.push_back(run.first(taken));
      run = run.subspan(taken);
      left -= weight;
    }
    blocks.push_back(run);
  }
  return blocks;
}

void add_fingerprints(std::string_view fingerprints, std::string_view layout, std::int64_t bucket,
                      Fingerprints& list) {
  const Fingerprints all = decode_fixed(fingerprints);
  const std::vector<std::int64_t> numbers = decode_layout(layout, all.size());
  for (std::size_t row = 0; row < all.size(); ++row) {
    if (numbers[row * numbers_per_row] == bucket) list.push_back(all[row]);
  }
}

RowBlock::RowBlock(const PackedBlock<std::string_view>& packed) {
  const Fingerprints fingerprints = decode_fixed(packed.fingerprints);
  const std::vector<std::int64_t> numbers = decode_layout(packed.layout, fingerprints.size());
  // No size can be so large that the sum wraps around.
  const auto size_at = [&](std::size_t place) {
    return std::size_t{static_cast<std::uint32_t>(numbers[place])};
  };
  std::size_t size = 0;
  for (std::size_t at = 0; at < numbers.size(); at += numbers_per_row)
    size += size_at(at + 1) + size_at(at + 2) / 2;
  text_ = decompress_text(packed.text, size);
  if (!text_) refuse_block();

  rows_.reserve(fingerprints.size());
  const char* next = text_.get();
  for (std::size_t at = 0; const Fingerprint fingerprint : fingerprints) {
    const std::string_view key(next, size_at(at + 1));
    const std::string_view json(next + key.size(), size_at(at + 2) / 2);
    rows_.push_back({key, numbers[at], fingerprint, json, size_at(at + 2) % 2 != 0});
    next += rows_.back().size();
    at += numbers_per_row;
  }
}

std::size_t rows_before(std::span<const RowView> rows, const KeyOrder& key) {
  // A sweep asks for one row after the other.
  if (rows.empty() || rows[0].key == key.key()) return 0;
  return std::ranges::partition_point(rows, [&](const RowView& row) { return KeyOrder(row.key) < key; }) -
         rows.begin();
}

}  // namespace rowcall::state
