#pragma once

#include <set>

#include "cursor/read/range_sql.hpp"
#include "cursor/read/read_ahead.hpp"

namespace rowcall {

// A key is NULL, or equal in two rows.
class BadKey : public Error {
 public:
  using Error::Error;
};

// Reads ranges of one table in one order. Each statement touches a bounded number of rows.
class RangeReader {
 public:
  using Layout = RangeSql::Layout;

  // The first four arguments outlive the reader.
  RangeReader(pg::Connection& connection, const TableSpec& spec, const TableShape& shape, PageSize& page_size,
              Layout layout);

  const Layout& layout() const { return sql_.layout(); }
  const RangeSql& sql() const { return sql_; }

  // Reads the start of the range, with JSON for up to `most_wanted` rows that pass `where` and are not known.
  // A row of which the server cannot give the JSON comes as a page of its own, and change_for() gives its
  // fault. Once pages are read one after the other, the next ones are fetched while the caller is busy.
  Page read(const Position& after, const Position& upto, const Fingerprints& known,
            std::optional<std::int64_t> most_wanted);
  // Begins to fetch what read() will next be asked for, unless that is the rest of the present range.
  void expect(const Position& after, const Position& upto, const Fingerprints& known);
  // Gives those of the spans or buckets whose rows have another digest on the server.
  template <typename Range>
  std::vector<Range> differing(std::vector<Range> ranges);
  // Gives those of the encoded positions at which there is a row.
  std::set<std::string> existing(const std::vector<std::string>& positions);

  // Gives the row as an insert. Its `row` is empty unless it was wanted.
  Change change_for(const Page& page, int row) const;
  // Gives the row's key as an encoded Position. The order must hold the key's columns.
  std::string key_of(const Page& page, int row) const;

 private:
  using Detail = RangeSql::Detail;

  pg::Sql page_sql(const Position& after, const Position& upto, const Fingerprints& known,
                   PageSize::Request size, Detail detail) const;
  Page page_of(const pg::Rows& rows, int size, bool more) const;
  pg::Rows fetch(const Position& after, const pg::Sql& statement);
  std::optional<pg::Rows> take_fetched(const Stretch::Range& range, PageSize::Request& page);
  void fetch_ahead(Stretch::Range range, StretchSize::Request size);
  void go_on_after(const Page& page, const Stretch::Range& range, bool may_read_ahead);
  std::optional<Page> read_many(const Position& after, const Position& upto, const Fingerprints& known,
                                std::optional<std::int64_t> most_wanted, PageSize::Request size);
  std::optional<Page> read_suspect(const Position& after, const Position& upto, const Fingerprints& known);
  pg::Rows select_positions(const pg::Sql& condition, bool only_try);
  pg::ReadOptions read_options(bool is_large) const;
  void refuse_bad_keys(const pg::Rows& rows) const;
  BadKey null_key(const pg::Identifier& column) const;

  pg::Connection& connection_;
  const TableSpec& spec_;
  const TableShape& shape_;
  PageSize& page_size_;
  RangeSql sql_;
  std::size_t suspects_ = 0;  // One of this many next rows has made a statement fail.

  PackedRow packed_row_;
  bool may_pack_;
  std::size_t wanted_rows_ = 0;        // This many have been read with their content.
  std::optional<Position> last_read_;  // The last page ended here, and its range went on.
  bool may_read_ahead_ = true;
  StretchSize stretch_size_;
  std::optional<Stretch> present_;  // The next page comes from here.
  std::optional<Stretch> coming_;
};

}  // namespace rowcall
