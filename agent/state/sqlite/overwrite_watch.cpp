#include "agent/state/sqlite/overwrite_watch.hpp"

#include <endian.h>
#include <fmt/core.h>
#include <sqlite3.h>

#include <random>

#include "core/log.hpp"

namespace rowcall::state {
namespace {

// An operator's VACUUM or ANALYZE raises the schema version by one, and is no overwrite.
constexpr std::int64_t most_outside_changes = 1000;

bool stems_from(std::optional<std::int64_t> seen, std::int64_t mark) {
  return seen >= mark && seen < mark + most_outside_changes;
}

}  // namespace

OverwriteWatch::OverwriteWatch(const std::filesystem::path& state)
    : Sqlite(state), first_(mark_in_main_file().value_or(0)) {
  // An agent that was killed has left a mark in the WAL.
  if (const Mark latest = latest_mark(); !stems_from(latest, checkpointed_)) newest_ = latest.value_or(0);
}

// This reads the database header through SQLite's descriptor: closing one of its own would drop SQLite's
// locks.
OverwriteWatch::Mark OverwriteWatch::mark_in_main_file() {
  constexpr int place_of_write_version = 18;
  constexpr int place_of_schema_version = 40;
  constexpr std::uint8_t wal_mode = 2;
  sqlite3_file* file = nullptr;
  sqlite3_file_control(connection(), "main", SQLITE_FCNTL_FILE_POINTER, static_cast<void*>(&file));
  std::uint8_t mode = 0;
  std::uint32_t version = 0;
  file->pMethods->xRead(file, &mode, sizeof mode, place_of_write_version);
  file->pMethods->xRead(file, &version, sizeof version, place_of_schema_version);
  return mode == wal_mode ? Mark(be32toh(version)) : std::nullopt;
}

OverwriteWatch::Mark OverwriteWatch::latest_mark() {
  sqlite3_db_release_memory(connection());
  try {
    return integer("PRAGMA schema_version");
  } catch (const Failure&) {
    const int code = sqlite3_extended_errcode(connection());
    const bool is_garbled =
        code == SQLITE_NOTADB || code == SQLITE_CORRUPT || code == SQLITE_IOERR_SHORT_READ;
    return is_garbled ? std::nullopt : Mark(checkpointed_);
  }
}

OverwriteWatch::Overwritten OverwriteWatch::compare_marks() {
  const auto is_own = [&](Mark seen) { return stems_from(seen, checkpointed_) || stems_from(seen, newest_); };
  const Mark latest = latest_mark();
  const Mark in_main_file = mark_in_main_file();
  if (!is_own(latest) && latest != in_main_file) return Overwritten::write_ahead_log;
  if (!is_own(in_main_file)) return Overwritten::main_file;
  if (stems_from(in_main_file, newest_)) checkpointed_ = newest_;
  log_has_mark_ = !stems_from(latest, checkpointed_);
  return Overwritten::nothing;
}

OverwriteWatch::Overwritten OverwriteWatch::look() {
  const auto lock = hold();
  // One read may cross with a checkpoint's write, so it takes two to find something.
  if (found_ == Overwritten::nothing && compare_marks() != Overwritten::nothing) found_ = compare_marks();
  return found_;
}

void OverwriteWatch::renew_mark(Sqlite& writer) try {
  auto lock = hold();
  // A mark whose write has failed may be there all the same, so it is repeated and not replaced.
  if (newest_ == checkpointed_) {
    std::random_device random;
    newest_ = std::uniform_int_distribution(most_outside_changes, INT32_MAX - most_outside_changes)(random);
  }
  const std::string statement = log_has_mark_ ? "" : fmt::format("PRAGMA schema_version = {}", newest_);
  const bool backups_have_the_mark = checkpointed_ == first_;
  // Another thread may hold the writer, and look before a checkpoint.
  lock.unlock();
  if (!statement.empty()) writer.run_script(statement);
  if (backups_have_the_mark) writer.empty_write_ahead_log();
} catch (const Failure& failure) {
  // The next call tries again.
  log::write(log::Level::debug, {}, failure.what());
}

}  // namespace rowcall::state
