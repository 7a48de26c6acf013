#include "core/pg/rows.hpp"

#include <fmt/core.h>

#include <charconv>

#include "core/error.hpp"

namespace rowcall::pg {

Rows::Rows(std::shared_ptr<const void> owner, std::vector<std::string_view> cells, int size,
           std::int64_t affected, std::vector<Column> columns)
    : width_(size == 0 ? 0 : std::ssize(cells) / size),
      size_(size),
      affected_(affected),
      columns_(std::move(columns)) {
  const auto both = std::make_shared<std::pair<std::shared_ptr<const void>, std::vector<std::string_view>>>(
      std::move(owner), std::move(cells));
  cells_ = {both, both->second.data()};
}

Rows Rows::slice(int first, int count) const {
  Rows part = *this;
  part.cells_ = {cells_, cells_.get() + first * width_};
  part.size_ = count;
  return part;
}

std::size_t Rows::bytes() const {
  std::size_t total = 0;
  for (std::ptrdiff_t cell = 0; cell < size_ * width_; ++cell) total += cells_.get()[cell].size();
  return total;
}

std::optional<std::string> Rows::maybe(int row, int column) const {
  if (is_null(row, column)) return std::nullopt;
  return text(row, column);
}

std::int64_t Rows::integer(int row, int column) const {
  const auto digits = view(row, column);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end()) {
    throw Error(fmt::format("the database gave \"{}\" in place of a whole number", digits));
  }
  return value;
}

}  // namespace rowcall::pg
