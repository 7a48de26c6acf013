#include "cursor/page.hpp"

#include <algorithm>

namespace rowcall {

Position Page::position(int row) const {
  Position position;
  for (int column = 0; column < width_; ++column) position.values.emplace_back(value(row, column));
  return position;
}

Fingerprints Page::fingerprints() const {
  Fingerprints all;
  all.reserve(size_);
  for (int row = 0; row < size_; ++row) all.push_back(fingerprint(row));
  return all;
}

// In place of a row that it holds back, the server sends its size.
std::string_view Page::json(int row) const {
  const std::string_view text = rows_.view(row, width_ + json_column);
  return text.starts_with('{') ? text : std::string_view();
}

std::size_t Page::json_size(int row) const {
  const std::string_view text = rows_.view(row, width_ + json_column);
  return text.empty() || text.starts_with('{') ? text.size() : rows_.integer(row, width_ + json_column);
}

Digest Digest::of(const Fingerprints& fingerprints) {
  Digest digest{static_cast<std::int64_t>(fingerprints.size())};
  for (const Fingerprint fingerprint : fingerprints) digest.sum += static_cast<std::uint64_t>(fingerprint);
  return digest;
}

KnownRows::KnownRows(Fingerprints fingerprints) : sorted_(std::move(fingerprints)) {
  std::ranges::sort(sorted_);
}

bool KnownRows::contains(Fingerprint fingerprint) const {
  return std::ranges::binary_search(sorted_, fingerprint);
}

void KnownRows::remove(const Page& page) {
  if (sorted_.empty()) return;
  const KnownRows met(page.fingerprints());
  std::erase_if(sorted_, [&](Fingerprint fingerprint) { return met.contains(fingerprint); });
}

}  // namespace rowcall
