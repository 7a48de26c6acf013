#pragma once

#include <cstdio>
#include <span>

#include "core/handle.hpp"
#include "core/pg/connection.hpp"

namespace rowcall::pg {

// The rows of a result that is too large for memory, in a temporary file that has no name. All are appended
// before any is read. Throws Error.
class RowFile {
 public:
  RowFile();

  // The bytes that one more may take: a small part of what is free, since there may be several at once.
  static std::size_t room();

  // A NULL has no data.
  void append(std::span<const std::string_view> cells);
  // Throws if any row could not be written. Until then the rest of the result is still taken off the
  // connection.
  void finish();

  std::size_t size() const { return size_; }
  // Reading is fastest in order.
  Rows slice(std::size_t first, std::size_t count);

 private:
  static constexpr std::size_t rows_per_mark = 100;

  Handle<std::FILE, std::fclose> file_;
  std::vector<std::size_t> marks_;  // The offset of every hundredth row.
  std::size_t bytes_ = 0;
  std::size_t width_ = 0;
  std::size_t size_ = 0;
  std::string record_;
};

}  // namespace rowcall::pg
