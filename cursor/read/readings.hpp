#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

#include "core/time.hpp"
#include "cursor/stored/position.hpp"

// What a TableReader tells of a table and its server, apart from rows.
namespace rowcall {

// A place in the write-ahead log. Some servers do not tell it.
using WalPosition = std::optional<std::int64_t>;

// One life of a primary: from a start, a crash or a promotion to the next.
struct ServerLife {
  std::string started;
  std::int64_t timeline = 0;  // This is zero if the server does not tell.
  WalPosition recovered_to;   // There is none after a clean start.
  std::string stats_reset;    // Recovery raises this, and a clean restart does not.

  bool operator==(const ServerLife&) const = default;
};

// What a server shows of itself.
struct ServerState {
  std::string system;  // This is empty if the server does not tell.
  bool standby = false;
  std::int64_t xmin = 0;  // These two are of its snapshot.
  std::int64_t xmax = 0;
  WalPosition wal;  // It has written or replayed this far.
  ServerLife life;
  WalPosition checkpoint;
};

// One version of a row.
struct RowSighting {
  std::string hash;
  std::string xmin;  // This is empty if the role cannot read it.
  // Of values that no other row is likely to have, such as a time to the microsecond. An update may leave
  // some.
  std::vector<std::int64_t> birthmarks;
  // In a row without any, of a few other values. Many rows may share these.
  std::vector<std::int64_t> traits;

  bool operator==(const RowSighting&) const = default;
};

// The cursor column's order, for the values that were ranked beforehand by TableReader::rank().
struct CursorOrder {
  std::map<std::string, std::int64_t> ranks;

  bool below(const CursorValue& left, const CursorValue& right) const {
    return right && left != right && (!left || ranks.at(*left) < ranks.at(*right));
  }
  CursorValue lower(const CursorValue& left, const CursorValue& right) const {
    return below(right, left) ? right : left;
  }
};

// What step 2 of a poll finds.
struct ColumnMaximum {
  CursorValue value;  // Rows dated in the future are left out.
  Time clock;         // The server's clock was read after the value.
  // For a timestamp or date, no transaction can draw less than this, unless step 1 found it open.
  CursorValue clock_floor;
};

struct OpenTransaction {
  std::string id;                   // Its virtual id.
  std::optional<std::int64_t> pid;  // A prepared transaction has none.
  Time since;                       // When it was first seen.
  bool own = false;                 // It is one of this agent's.

  // Preparing a transaction takes its pid away; the same id under another pid is another transaction.
  bool continues(const OpenTransaction& earlier) const {
    return id == earlier.id && (!pid || pid == earlier.pid);
  }

  bool operator==(const OpenTransaction&) const = default;
};

// What step 1 of a poll finds.
struct Activity {
  std::vector<OpenTransaction> open;  // A standby shows none.
  bool standby = false;
  std::int64_t xmin = 0;
  std::int64_t xmax = 0;
  Time clock = Time::max();  // The server's clock was read before the transactions were,
  Time asked = Time::max();  // and so was the agent's.
};

struct ActivityReading : Activity {
  ServerState server;
  std::string snapshot;
  // This changes when another program's transaction begins, ends, or asks for a lock that keeps readers out.
  std::string others;
  Stopwatch::time_point sent;
  Duration cost{0};             // The server took this long, which grows with the locks that are held on it.
  std::size_t idle_tables = 0;  // About this many of the database's tables are waiting for a row.
};

// What holds a table's rows and gives out its ids. A restore or an altered sequence changes it.
struct Storage {
  std::string system;
  std::int64_t table_oid = 0;
  std::int64_t sequence_file = 0;  // This is zero without a sequence.

  bool operator==(const Storage&) const = default;
};

// The transactions that had not committed at some moment.
struct Uncommitted {
  std::int64_t xmax = 0;           // They are those from this id on,
  std::vector<std::int64_t> open;  // and these, of which only the low 32 bits are given, as in a row's xmin.

  // Whether the transaction with this xmin is one of them.
  bool includes(std::int64_t xmin) const {
    return static_cast<std::int32_t>(static_cast<std::uint32_t>(xmin - xmax)) >= 0 ||
           std::ranges::count(open, xmin) > 0;
  }
  bool operator==(const Uncommitted&) const = default;
};

// Stands for the versions of a table's rows from its last known maximum upward.
struct TopDigest {
  std::size_t hash = 0;
  bool is_complete = false;     // There were few enough rows to list them all.
  Stopwatch::time_point asked;  // It shows what was committed before this.
};

// What one snapshot shows of a table and its server.
struct Observation {
  ColumnMaximum maximum;  // This has no value for a table with no cursor.
  std::string snapshot;
  std::string catalog_version;
  ServerState server;
  Storage storage;
  Uncommitted writers;  // These are the snapshot's, which lists no subtransaction.
  std::int64_t future_rows = 0;
  std::int64_t null_rows = 0;
  std::int64_t partitions = 0;   // These are the ones just below the table.
  std::optional<TopDigest> top;  // What a check from this maximum would give, where that is cheap.
};

// The rows that the server's statistics have counted, seconds late.
struct CountedWrites {
  std::int64_t inserts = 0;
  std::int64_t updates = 0;

  bool operator==(const CountedWrites&) const = default;
};

// What tells whether a table, or any of those that it is made of, has changed.
struct TableWrites {
  std::string snapshot;  // It is empty if an equal one would not show that nothing was committed.
  Uncommitted writers;
  std::int64_t hidden_from =
      0;                   // On a standby, transactions from this id on may be open without being listed.
  std::string storage;     // This changes when rows come, go or read otherwise without being written.
  bool is_steady = false;  // The rows change only when something is committed on this server.
  // This changes with the storage, and seconds after a write. It is empty if the server counts no writes.
  std::string count;
  std::optional<CountedWrites> counted;
};

// What the server tells of a table to a role that may not read it.
struct Glimpse {
  std::int64_t oid = 0;
  bool is_empty = false;
  std::int64_t files = 0;  // As in TableShape.
  std::optional<CountedWrites> counted;

  bool operator==(const Glimpse&) const = default;
};

// How many rows pass which of some tests.
struct Tally {
  std::map<std::int64_t, std::int64_t> rows;  // By the results, of which the first test's is the lowest bit.

  // The tests are named by their places.
  std::int64_t count(std::initializer_list<int> passed, std::initializer_list<int> failed = {}) const {
    std::int64_t sum = 0;
    for (const auto& [results, number] : rows) {
      const auto passes = [bits = results](int test) { return (bits >> test & 1) != 0; };
      if (std::ranges::all_of(passed, passes) && std::ranges::none_of(failed, passes)) sum += number;
    }
    return sum;
  }
};

// What is known before the table is observed.
struct ObservationBounds {
  std::optional<Time> activity_clock;  // The open transactions were listed at this time of the server.
  CursorValue likely_least;            // The maximum is looked for from here upward first.
  bool with_top = false;               // Only a later poll of this process has a use for Observation::top.
};

// For each of some positions, the rows that are there now.
using Sightings = std::vector<std::vector<RowSighting>>;

// What a column that has just been added holds in the rows in which it has not been written.
struct FirstValue {
  std::optional<std::string> json;  // There is none if each row got its own.
  bool is_guess = false;  // It goes by the present default, which may be another than the column came with.

  bool operator==(const FirstValue&) const = default;
};

// What has become of a table since the job last saw it.
struct TableSince {
  enum class Kind { same, rewritten, made_anew };

  Kind kind = Kind::same;
  std::int64_t xmax = 0;  // The server's at that time.
};

// The transactions that have made a table what it is, by the xmin of its rows in the catalog.
struct Definers {
  std::vector<std::int64_t> ids;  // The newest is first.
  std::map<std::string, std::int64_t>
      of_columns;               // For each, the one that gave it its default, or else changed it last.
  bool was_swapped_in = false;  // It had another name, or was made beside a table that had its name.
};

}  // namespace rowcall
