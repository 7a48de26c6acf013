#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rowcall::pg {

// A statement's result, as UTF-8 text. Cheap to copy; views into it live as long as a copy does.
class Rows {
 public:
  struct Column {
    std::string name;
    std::int64_t type_oid = 0;
  };

  Rows() = default;
  // The cells come row by row, and point into what `owner` keeps alive. A NULL has no data.
  Rows(std::shared_ptr<const void> owner, std::vector<std::string_view> cells, int size,
       std::int64_t affected = 0, std::vector<Column> columns = {});

  int size() const { return size_; }
  int width() const { return static_cast<int>(width_); }
  bool empty() const { return size_ == 0; }
  std::int64_t affected() const { return affected_; }
  // Empty for a statement of a kind that returns no rows, and for a request of a pipeline.
  const std::vector<Column>& columns() const { return columns_; }
  Rows slice(int first, int count) const;
  // Of all its cells.
  std::size_t bytes() const;

  bool is_null(int row, int column) const { return view(row, column).data() == nullptr; }
  // Empty for NULL.
  std::string_view view(int row, int column) const { return cells_.get()[row * width_ + column]; }
  std::string text(int row, int column) const { return std::string(view(row, column)); }
  std::optional<std::string> maybe(int row, int column) const;
  std::int64_t integer(int row, int column) const;
  bool flag(int row, int column) const { return view(row, column) == "t"; }

 private:
  std::shared_ptr<const std::string_view> cells_;
  std::ptrdiff_t width_ = 0;
  int size_ = 0;
  std::int64_t affected_ = 0;
  std::vector<Column> columns_;
};

}  // namespace rowcall::pg
