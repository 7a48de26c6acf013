#pragma once

#include <memory>
#include <set>
#include <utility>
#include <variant>

#include "core/event/change.hpp"
#include "cursor/catalog/widening.hpp"
#include "cursor/read/page.hpp"
#include "cursor/read/readings.hpp"

// All that the poller asks of a table. SqlTableReader asks a server, and the simulation a table in memory.
namespace rowcall {

// A key is NULL, or equal in two rows.
class BadKey : public Error {
 public:
  using Error::Error;
};

// The table's columns are no longer as they were described, so nothing that was just read can be trusted.
class TableChanged : public Error {
 public:
  using Error::Error;
};

// A pooler keeps handing out another server than the one that was observed.
class OtherServer : public Error {
 public:
  using Error::Error;
};

// What a page can tell of each row besides its content.
namespace row_test {
struct Never {};
struct Meets {
  std::string condition;  // Every row meets an empty one.
  Naming columns;         // It knows these by their former names.
};
struct Above {
  std::vector<Column> order;
  Position place;
};
struct NotAmong {
  std::vector<Column> order;
  Fingerprints fingerprints;  // These are of positions in that order.
};
struct WrittenBy {
  Uncommitted transactions;  // The table must have an xmin. An `xmax` of zero stands for no id.
  std::vector<std::int64_t> except;
  bool or_attached = false;  // A row passes too if one of them has made its table a part of this one.
};
// The column's former value is not at or before this place, which has at most one value, nor in a run.
struct Outside {
  FormerColumn column;
  Position upto;
  std::vector<std::int64_t> runs;  // Of integers, in order: the first of each, and the first after it.
};
}  // namespace row_test
using RowTest = std::variant<row_test::Never, row_test::Meets, row_test::Above, row_test::NotAmong,
                             row_test::WrittenBy, row_test::Outside>;

// A row's fingerprint in the spans of an earlier layout, which had these columns.
struct FormerFingerprint {
  std::vector<FormerColumn> order;
  std::vector<FormerColumn> hashed;
};
// The fingerprint by content that a row would have if it passed `where`.
struct ContentHash {};
using RowValue = std::variant<FormerColumn, FormerFingerprint, ContentHash>;

// In which order a table's rows are read, and what of them.
struct Layout {
  std::vector<Column> order;
  // With no key, a hash of these columns and an ordinal among equal rows complete the order.
  std::vector<Column> hashed;
  bool is_unique = false;   // An index guarantees that no two rows have the same position.
  bool by_content = false;  // Fingerprints change with any watched column, not just with the position.
  bool with_xmin = false;
  bool is_silent = false;  // No row's JSON is wanted.
  pg::Sql filter;  // If not empty, other rows are not even listed, so a statement may touch any number.
  std::vector<RowTest> tests;
  std::vector<RowValue> extras;
};

// Chooses the rows that have some keys, whether or not there are any.
struct KeyFilter {
  pg::Sql condition;
  std::vector<std::string> positions;  // The same keys, encoded.
};

// Reads ranges of one table in one layout. Each call touches a bounded number of rows.
class RangeReader {
 public:
  struct Range {
    const Position& after;
    const Position& upto;
    Digest digest;
    bool is_dense = false;  // Only the count is compared.
  };

  struct Versions {
    std::int64_t rows = 0;  // The count may end at one more than the range's digest has.
    bool has_written_row = false;
  };

  virtual ~RangeReader() = default;

  // Reads the start of the range, with JSON for up to `most_wanted` rows that pass `where` and are not known.
  // A row of which the server cannot give the JSON comes as a page of its own, and change_for() gives its
  // fault. Throws BadKey.
  virtual Page read(const Position& after, const Position& upto, const Fingerprints& known,
                    std::optional<std::int64_t> most_wanted) = 0;
  // Tells what read() will next be asked for, unless that is the rest of the present range.
  virtual void expect(const Position& after, const Position& upto, const Fingerprints& known) = 0;
  // Tells for each range whether its rows have another digest now.
  virtual std::vector<bool> differ(std::span<const Range> ranges) = 0;
  // Counts each range's rows, and looks for one that a transaction from the id `horizon` on has written.
  // The table must have an xmin.
  virtual std::vector<Versions> count_versions(std::span<const Range> ranges, std::int64_t horizon) = 0;
  // Gives those of the encoded positions at which there is a row.
  virtual std::set<std::string> existing(const std::vector<std::string>& positions) = 0;

  // Gives the row as an insert. Its `row` is empty unless it was wanted.
  Change change_for(const Page& page, int row) const {
    Change change;
    fill_change(page, row, change);
    return change;
  }
  // The same into an empty change.
  virtual void fill_change(const Page& page, int row, Change& change) const = 0;
  // Gives the row's key as an encoded Position. The order must hold the key's columns.
  virtual std::string key_of(const Page& page, int row) const = 0;
};

// Each call sees what was committed before it. All throw Error. Those after describe() go by the shape that
// it gave last, which lives until the next describe(). Those after observe() prove that they were answered by
// the server that was observed, and under the same columns, or throw OtherServer or TableChanged.
class TableReader {
 public:
  virtual ~TableReader() = default;

  virtual Time now() const = 0;  // This is the agent's clock.
  // A page has up to about this many rows. Spans and buckets are sized by it.
  virtual std::int64_t rows_per_page() const = 0;

  // Lists the open transactions, or gives a list that was asked for no earlier than `moment`.
  virtual std::shared_ptr<const ActivityReading> activity(Stopwatch::time_point moment) = 0;
  // Lists them now, on this very server.
  virtual std::shared_ptr<const ActivityReading> activity_on(const ServerState& server) = 0;
  virtual Uncommitted uncommitted() = 0;
  // Adds the server's `stats_reset` and `checkpoint`, which are costly to read.
  virtual void read_details(ServerState& server) = 0;
  virtual CursorOrder rank(const Column& column, const std::vector<CursorValue>& values) = 0;

  virtual std::string database() = 0;
  virtual Glimpse glimpse() = 0;

  // Throws what describe_table() does.
  virtual const TableShape& describe(const ColumnHistory& history) = 0;
  // Throws unless the role may read all that the job needs.
  virtual void require_access() = 0;
  // A table with many partitions must have its turn at the server's locks. This throws if that has not come.
  virtual void take_turn() = 0;
  virtual Observation observe(const ObservationBounds& bounds) = 0;
  // Gives the observed server, as far as the reads since have shown it to have come.
  virtual ServerState server_now() = 0;
  virtual FirstValue first_value(const Column& added, const TableSince& since) = 0;
  virtual Definers definers() = 0;
  virtual std::vector<std::int64_t> partitions() = 0;  // Their oids, at any depth, in order.
  // The result may be one that was asked for no earlier than `moment`. There is none if the table has changed
  // so that it cannot be read this way.
  virtual std::optional<TopDigest> top_digest(const CursorValue& maximum, Stopwatch::time_point moment) = 0;
  virtual std::unique_ptr<RangeReader> ranges(Layout layout) = 0;
  // Each key is a JSON object. One that is no value of the key's type is left out, since no row can have it.
  virtual KeyFilter filter_for(std::span<const std::string> keys) = 0;

  // Gives a few of the rows at each position, with a hash of these columns, and the state of their server.
  virtual Sightings sight(const std::vector<Column>& order, const std::vector<Position>& positions,
                          const std::vector<FormerColumn>& hashed, ServerState& server) = 0;
  // Counts up to `most` rows whose value in the column is between the first values of the two positions.
  virtual int count_rows(const Column& column, const Position& after, const Position& upto, int most) = 0;
  // Gives the column's highest value up to the position, once that many rows have been skipped.
  virtual CursorValue highest(const Column& column, const Position& upto, std::int64_t skipped) = 0;
  // These two give the column's lowest value among the rows that pass the test, and its highest among the
  // rest.
  virtual CursorValue lowest_passing(const Column& column, const RowTest& test) = 0;
  virtual CursorValue highest_failing(const Column& column, const RowTest& test) = 0;
  // Counts the rows that pass the first test.
  virtual Tally tally(const std::vector<RowTest>& tests) = 0;
  // Gives what the statistics have counted, if they count. Throws PutOff until they have had the time to take
  // in all that was committed before the first call.
  virtual std::optional<CountedWrites> settled_counts() = 0;
  // The server's statistics have counted this many inserts and updates. They are seconds late.
  virtual std::int64_t count_writes() = 0;
  virtual TableWrites writes() = 0;
  // Gives the latest `count` that is known, which may be older than `moment`, but is no older than that of
  // writes(). The database had this snapshot at that moment. It needs no observe().
  virtual std::optional<std::string> write_count(Stopwatch::time_point moment,
                                                 const std::string& snapshot) = 0;
  // Gives a digest of the versions of all rows, unless it has given one within `rest`, or none is
  // affordable now. The table must have an xmin. It needs no observe().
  virtual std::optional<std::string> version_digest(Duration rest) = 0;
  // Gives a cursor value as the server writes it. Throws Error if it does not fit the column's type.
  virtual std::string cursor_value(const std::string& typed) = 0;
};

}  // namespace rowcall
