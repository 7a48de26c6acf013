#pragma once

#include "agent/state/sqlite/database.hpp"

namespace rowcall::state {

// Notices that an open state file was written to behind SQLite's back, as `cp` does. It is a connection of
// its own, whose cache it can drop at no cost.
//
// The agent marks its state with a random schema version. A new mark is in the WAL at first, and gets into
// the main file with the next checkpoint, whichever process makes that. The agent then writes another. So
// both files always show one of the last two marks, and no earlier copy of them, nor any other state, does.
class OverwriteWatch : public Sqlite {
 public:
  enum class Overwritten { nothing, main_file, write_ahead_log };

  explicit OverwriteWatch(const std::filesystem::path& state);

  // Once it has found something, it keeps giving that. A checkpoint could hide an overwrite, so look before
  // each.
  Overwritten look();
  // Writes a new mark through that connection, if the last look has found none in the WAL. Until the main
  // file has one, this makes a checkpoint too.
  void renew_mark(Sqlite& writer);

 private:
  using Mark = std::optional<std::int64_t>;  // Nothing if the files hold no database in WAL mode.

  Mark mark_in_main_file();
  Mark latest_mark();
  Overwritten compare_marks();

  const std::int64_t first_;  // What the main file showed at the start.
  std::int64_t checkpointed_ = first_;
  std::int64_t newest_ = first_;
  bool log_has_mark_ = false;
  Overwritten found_ = Overwritten::nothing;
};

}  // namespace rowcall::state
