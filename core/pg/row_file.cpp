#include "core/pg/row_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <system_error>

namespace rowcall::pg {
namespace {

// A cell is saved as its length and then its bytes.
using CellLength = std::int32_t;
constexpr CellLength null_length = -1;

Error row_file_error() {
  return Error("cannot keep rows in a temporary file: " + std::generic_category().message(errno));
}

std::string temporary_folder() {
  const char* variable = std::getenv("TMPDIR");
  return variable != nullptr && *variable != '\0' ? variable : P_tmpdir;
}

// tmpfile() would ignore TMPDIR.
std::FILE* open_nameless_file() {
  std::string name = temporary_folder() + "/rowcall-XXXXXX";
  const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  ::unlink(name.c_str());
  std::FILE* file = ::fdopen(descriptor, "w+");
  if (file == nullptr) ::close(descriptor);
  return file;
}

}  // namespace

RowFile::RowFile() : file_(open_nameless_file()) {
  if (!file_) throw row_file_error();
}

std::size_t RowFile::room() {
  std::error_code failure;
  const std::filesystem::space_info disk = std::filesystem::space(temporary_folder(), failure);
  // The state file may be on the same disk, and this is twice its reserve.
  const std::uintmax_t reserve = std::min(disk.capacity / 10, std::uintmax_t{512} << 20);
  return failure || disk.available < reserve ? 0 : (disk.available - reserve) / 16;
}

void RowFile::append(std::span<const std::string_view> cells) {
  if (size_++ % rows_per_mark == 0) marks_.push_back(bytes_);
  width_ = cells.size();
  record_.clear();
  for (const std::string_view cell : cells) {
    const CellLength length = cell.data() == nullptr ? null_length : static_cast<CellLength>(cell.size());
    record_.append(reinterpret_cast<const char*>(&length), sizeof length).append(cell);
  }
  if (std::ferror(file_.get()) == 0) std::fwrite(record_.data(), record_.size(), 1, file_.get());
  bytes_ += record_.size();
}

void RowFile::finish() {
  if (std::fflush(file_.get()) != 0 || std::ferror(file_.get()) != 0) throw row_file_error();
}

Rows RowFile::slice(std::size_t first, std::size_t count) {
  if (count == 0) return {};
  const std::size_t start = marks_[first / rows_per_mark];
  const std::size_t end_mark = (first + count + rows_per_mark - 1) / rows_per_mark;
  auto bytes =
      std::make_shared<std::string>((end_mark < marks_.size() ? marks_[end_mark] : bytes_) - start, '\0');
  if (std::fseek(file_.get(), static_cast<long>(start), SEEK_SET) != 0 ||
      std::fread(bytes->data(), bytes->size(), 1, file_.get()) != 1)
    throw row_file_error();

  std::vector<std::string_view> cells;
  for (const char* next = bytes->data(); next != bytes->data() + bytes->size();) {
    CellLength length = 0;
    std::memcpy(&length, next, sizeof length);
    next += sizeof length;
    cells.push_back(length == null_length ? std::string_view() : std::string_view(next, length));
    next += cells.back().size();
  }
  const std::size_t rows = cells.size() / width_;
  return Rows(std::move(bytes), std::move(cells), static_cast<int>(rows))
      .slice(static_cast<int>(first % rows_per_mark), static_cast<int>(count));
}

}  // namespace rowcall::pg
