#include "cursor/compare/set_sketch.hpp"

#include <set>

namespace rowcall {
namespace {

// A fingerprint of several columns is the XOR of their hashes, so those of related keys would cancel out.
// Saved sketches depend on these numbers.
Fingerprint scrambled(Fingerprint fingerprint) {
  std::uint64_t value = static_cast<std::uint64_t>(fingerprint) + 0x9e3779b97f4a7c15;
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return static_cast<Fingerprint>(value ^ value >> 31);
}

}  // namespace

SetSketch SetSketch::from_cells(Fingerprints cells) {
  SetSketch sketch;
  if (cells.size() != sketch.cells_.size()) throw Damaged("a range of its rows is cut short");
  sketch.cells_ = std::move(cells);
  return sketch;
}

SetSketch SetSketch::of(const Fingerprints& members) {
  SetSketch sketch;
  for (const Fingerprint member : members) sketch.toggle(scrambled(member));
  return sketch;
}

// The bits are scrambled again, or any three members of one cell would look like a single one.
std::array<std::size_t, 4> SetSketch::cells_of(Fingerprint mixed) {
  const auto bits = static_cast<std::uint64_t>(scrambled(mixed));
  return {bits % cells_per_part, cells_per_part + (bits >> 16) % cells_per_part,
          2 * cells_per_part + (bits >> 32) % cells_per_part,
          3 * cells_per_part + (bits >> 48) % cells_per_part};
}

void SetSketch::toggle(Fingerprint mixed) {
  for (const std::size_t cell : cells_of(mixed)) cells_[cell] ^= mixed;
}

void SetSketch::add(const SetSketch& other) {
  std::ranges::transform(cells_, other.cells_, cells_.begin(), std::bit_xor());
}

// A cell whose value belongs there probably holds just one difference, which is then taken out of all four.
// If that was wrong, the value is later found alone in another cell, and taken out again.
std::optional<Fingerprints> SetSketch::new_among(const Fingerprints& present) const {
  SetSketch rest = of(present);
  rest.add(*this);
  std::set<Fingerprint> differences;
  for (std::size_t turn = 0; turn < cells_.size() * cells_.size(); ++turn) {
    const std::size_t cell = turn % cells_.size();
    const Fingerprint value = rest.cells_[cell];
    if (value == 0 || cells_of(value).at(cell / cells_per_part) != cell) continue;
    rest.toggle(value);
    if (!differences.insert(value).second) differences.erase(value);
  }
  if (rest.cells_ != SetSketch().cells_) return std::nullopt;
  Fingerprints come;
  std::ranges::copy_if(present, std::back_inserter(come),
                       [&](Fingerprint each) { return differences.contains(scrambled(each)); });
  return come;
}

}  // namespace rowcall
