#pragma once

#include <cstdint>
#include <limits>

#include "cursor/read/readings.hpp"

// Tells whether a server still has all that a job has read from it. It is pure.
namespace rowcall {

// A row that the job has taken. If it has survived a loss of commits, no row before it can have been
// replaced.
struct Witness {
  enum class Fate { absent, same, changed };

  Position position;
  std::int64_t rows = 0;  // The job had taken this many by then.
  // If rows were taken out of order since the witness before, the lowest value among them is one of these.
  std::vector<std::string> lowest;
  std::optional<Position> frontier;  // The cursor had come this far, if that is not `position`.
  bool was_read = false;             // The rest is filled in, which happens at the end of a poll.
  WalPosition wal;                   // The row was committed before this.
  std::string first_hash;
  RowSighting latest;
  std::int64_t horizon = 0;  // Every transaction below this had ended when `latest` was read.
  bool is_gone = false;      // It was seen to be deleted, so a row at its position is a new one.

  // By the content of the rows that are now at its position. One that has changed may be it, or another.
  Fate fate(const std::vector<RowSighting>& found) const;
  // Whether it has survived a loss of commits.
  bool is_among(const std::vector<RowSighting>& found) const;
  bool operator==(const Witness&) const = default;
};

// What some witnesses, the oldest first, show of a table that has taken the place of theirs.
struct Likeness {
  Witness::Fate newest = Witness::Fate::absent;  // Of the last one that has a row at its position.
  bool has_known_row = false;
  bool has_known_trait = false;  // Some row has a value that the one in its place had.
  // If the newest has changed, it has come into the table together with a known row, or the files were kept.
  bool was_edited_before = false;

  static Likeness of(const std::vector<Witness>& samples, const Sightings& found, bool is_other_system);
};

// Invariant: whatever the job has saved about its table was read from a server that had not come further
// than `xmax` and `wal`. The witnesses are in the order of their taking, and thin out into the past.
struct ServerHistory {
  static constexpr std::int64_t everything = std::numeric_limits<std::int64_t>::max();

  struct Finding {
    enum class Kind { unchanged, behind, restarted };

    Kind kind = Kind::unchanged;
    std::int64_t kept_wal = everything;  // After a restart, only the log up to here is sure to be the same.
    bool has_lost_log = false;           // Otherwise the rest of the log may be the same too.
  };

  bool is_known = false;
  std::string system;
  std::int64_t xmax = 0;
  WalPosition wal;
  std::int64_t timeline = 0;
  std::string last_started;  // The server that was read last had started then.
  std::optional<ServerLife> primary;
  std::vector<Witness> witnesses;
  std::optional<Witness> first_row;  // A sequence that starts again comes to this one's place first.
  std::vector<std::string> hashed;   // The witnesses' hashes are of these columns,
  std::vector<std::string> hashed_types;
  std::string hashed_columns;  // and their latest ones were made under this version of the catalog.
  Time witnesses_read;
  // If the job stays stopped until a reset, this is the start that would lose no row.
  std::optional<std::string> reset_to;
  // After a restart that seemed harmless, the newest witness had changed. From this start no row would be
  // lost.
  std::optional<std::string> doubted_from;

  bool is_of(const ServerState& server) const;
  // Whether compare() or adopt() would need the server's `stats_reset` and `checkpoint`.
  bool needs_details(const ServerState& server) const;
  Finding compare(const ServerState& server, bool with_details) const;
  // This needs no details.
  bool is_unchanged(const ServerState& server) const {
    return is_of(server) && last_started == server.life.started &&
           compare(server, false).kind == Finding::Kind::unchanged;
  }

  // Takes the server as the one to go on with. With `went_back`, the job has forgotten what that one lacks.
  void adopt(const ServerState& server, bool went_back);
  // The job has saved something that it read from this server.
  void note_read(const ServerState& server);
  // Gives the first row and the witnesses.
  std::vector<Witness> samples() const;
  // Its `rows` are those since the last one.
  void add_witness(Witness witness);
  // The columns after the first no longer mean what they did in a position.
  void shorten_witnesses() {
    for (Witness& witness : witnesses) {
      witness.position.values.resize(1);
      if (witness.frontier) witness.frontier = Position::at(witness.frontier->first_value());
    }
  }

  // `found` has the rows that are now at each witness's position. True if they cannot have come from edits.
  bool is_contradicted_by(const std::vector<std::vector<RowSighting>>& found, bool same_columns) const;
  // Gives how many of the witnesses, oldest first, are left once the newest that may be lost are gone.
  std::size_t count_survivors(const std::vector<std::vector<RowSighting>>& found,
                              std::int64_t kept_wal) const;

  bool operator==(const ServerHistory&) const = default;
};

}  // namespace rowcall
