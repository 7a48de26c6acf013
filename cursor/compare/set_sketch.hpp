#pragma once

#include <array>
#include <optional>

#include "cursor/stored/cursor_store.hpp"

namespace rowcall {

// Stands for a set of fingerprints of any size, in 768 bytes. Against another set, it tells which of that
// one's members are new, provided that no more than about 50 have come or gone.
// Each fingerprint is added by XOR to four cells, so the members of both sets cancel out.
class SetSketch {
 public:
  SetSketch() = default;
  // Throws Damaged unless these are the cells() of a sketch.
  static SetSketch from_cells(Fingerprints cells);
  static SetSketch of(const Fingerprints& members);

  // The two sets have no member in common.
  void add(const SetSketch& other);
  // Gives those of the present members that are not in the set, or nothing if the two differ in too many.
  std::optional<Fingerprints> new_among(const Fingerprints& present) const;
  const Fingerprints& cells() const { return cells_; }

 private:
  static constexpr std::size_t cells_per_part = 24;

  static std::array<std::size_t, 4> cells_of(Fingerprint mixed);
  void toggle(Fingerprint mixed);

  Fingerprints cells_ = Fingerprints(4 * cells_per_part);
};

}  // namespace rowcall
