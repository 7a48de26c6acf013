#include "agent/state/sqlite/overwrite_watch.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "agent/state/sqlite/folder.hpp"

namespace rowcall::state {
namespace {

// The start of the WAL index, as SQLite's "WAL-mode File Format" lays it out, in the host's byte order.
struct RawWalIndex {
  struct Header {
    std::uint32_t version;
    std::uint32_t padding;
    std::uint32_t commits;
    std::uint8_t is_initialised;
    std::uint8_t has_big_endian_checksums;
    std::uint16_t page_size;
    std::uint32_t frames;
    std::uint32_t pages;
    std::uint64_t frame_checksum;
    std::uint64_t salt;
    std::uint64_t checksum;

    bool operator==(const Header&) const = default;
  };

  Header header;
  Header header_copy;
  std::uint32_t frames_copied;
  std::array<std::uint32_t, 7> read_marks_and_locks;
  std::uint32_t frames_attempted;
  std::uint32_t padding;
};
static_assert(sizeof(RawWalIndex) == 136);

constexpr std::uint32_t wal_index_version = 3007000;
constexpr std::int64_t wal_header_size = 32;
constexpr std::int64_t wal_salt_offset = 16;
constexpr std::int64_t frame_header_size = 24;

// The tables of jobs, cursors and sinks are made first, so two states differ within this much.
constexpr std::int64_t hashed_bytes = std::int64_t{1} << 20;

Descriptor open_to_watch(const std::filesystem::path& path) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw system_failure("open", path);
  return file;
}

}  // namespace

OverwriteWatch::OverwriteWatch(const std::filesystem::path& state)
    : main_file_(open_to_watch(state)),
      write_ahead_log_(open_to_watch(log_path(state))),
      index_(open_to_watch(index_path(state))) {
  look();
}

// Gives nothing while a commit is half way through the two copies of the header.
std::optional<OverwriteWatch::Index> OverwriteWatch::read_index() const {
  RawWalIndex raw{};
  if (::pread(index_.get(), &raw, sizeof raw, 0) != sizeof raw || raw.header != raw.header_copy ||
      raw.header.version != wal_index_version) {
    return std::nullopt;
  }
  return Index{{raw.header.salt, raw.frames_attempted, raw.frames_copied},
               raw.header.commits,
               raw.header.frames,
               raw.header.page_size == 1 ? 65536U : raw.header.page_size};
}

std::optional<std::size_t> OverwriteWatch::hash_main_file(std::int64_t size) const {
  auto hash = static_cast<std::size_t>(size);
  std::array<char, 65536> block{};
  for (std::int64_t at = 0; at < std::min(size, hashed_bytes); at += std::ssize(block)) {
    const auto count = ::pread(main_file_.get(), block.data(), block.size(), at);
    if (count < 0) return std::nullopt;
    hash = hash * 31 + std::hash<std::string_view>()({block.data(), static_cast<std::size_t>(count)});
  }
  return hash;
}

bool OverwriteWatch::log_contradicts(const Index& index) const {
  if (index.frames == 0) return false;
  const std::int64_t end = wal_header_size + index.frames * (frame_header_size + index.page_size);
  char last_byte = 0;
  if (::pread(write_ahead_log_.get(), &last_byte, 1, end - 1) == 0) return true;
  std::uint64_t salt = 0;
  return ::pread(write_ahead_log_.get(), &salt, sizeof salt, wal_salt_offset) >= 0 &&
         salt != index.checkpoints.salt;
}

// The index is read before and after the files, since other connections go on meanwhile.
OverwriteWatch::Overwritten OverwriteWatch::compare_with_last_look() {
  const std::optional<Index> before = read_index();
  struct stat status {};
  if (!before || ::fstat(main_file_.get(), &status) != 0) return Overwritten::nothing;
  // The time of change is too coarse to rely on after a checkpoint, and alone it may only mean a `chmod`.
  const bool may_differ = !last_index_ || last_index_->checkpoints != before->checkpoints ||
                          status.st_ctim.tv_sec != last_change_.tv_sec ||
                          status.st_ctim.tv_nsec != last_change_.tv_nsec;
  const std::optional<std::size_t> hash = may_differ ? hash_main_file(status.st_size) : last_hash_;
  const bool log_is_wrong = log_contradicts(*before);
  const std::optional<Index> after = read_index();
  if (!hash || !after) return Overwritten::nothing;

  if (log_is_wrong && *before == *after) return Overwritten::write_ahead_log;
  if (last_index_) {
    // The count of commits goes back only if the index has been overwritten along with the rest.
    if (static_cast<std::int32_t>(before->commits - last_index_->commits) < 0)
      return Overwritten::write_ahead_log;
    const Checkpoints& latest = after->checkpoints;
    if (*hash != last_hash_ && latest == last_index_->checkpoints &&
        latest.frames_attempted == latest.frames_copied)
      return Overwritten::main_file;
  }
  last_index_ = before;
  last_change_ = status.st_ctim;
  last_hash_ = *hash;
  return Overwritten::nothing;
}

OverwriteWatch::Overwritten OverwriteWatch::look() {
  const std::lock_guard lock(mutex_);
  if (found_ == Overwritten::nothing) found_ = compare_with_last_look();
  return found_;
}

}  // namespace rowcall::state
