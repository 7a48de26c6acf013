#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/pg/connection.hpp"
#include "cursor/page.hpp"
#include "cursor/page_size.hpp"
#include "cursor/table_shape.hpp"

namespace rowcall {

// Reads ranges of one table in one order. Each statement touches a bounded number of rows.
class RangeReader {
 public:
  struct Layout {
    std::vector<pg::Identifier> order;
    // With no key, a hash of these columns and an ordinal among equal rows complete the order.
    std::vector<pg::Identifier> hashed;
    bool is_unique = false;   // An index guarantees that no two rows have the same position.
    bool by_content = false;  // Fingerprints change with any watched column, not just with the position.
    bool with_xmin = false;
    pg::Sql wanted;  // A further condition for sending a row's JSON; empty for none.
    pg::Sql mark;    // A condition to report for each row; empty for none.
  };

  struct Range {
    const Position& after;
    const Position& upto;
  };

  struct Expectation {
    Position after;
    Position upto;
    Digest digest;
  };

  // All four outlive the reader.
  RangeReader(pg::Connection& connection, const TableSpec& spec, const TableShape& shape, PageSize& page_size,
              Layout layout);

  // The start of the range, with JSON for up to `most_wanted` rows that pass `where` and are not known.
  Page read(Range range, const std::vector<Fingerprint>& known, std::optional<std::int64_t> most_wanted);
  // For each range, whether it holds just the expected rows.
  std::vector<bool> verify(const std::vector<Expectation>& expectations);
  // Those of these positions at which there is a row.
  std::vector<Position> existing(const std::vector<Position>& positions);

  // The row as an insert.
  Change change_for(const Page& page, int row) const;
  std::uint32_t xmin_of(const Page& page, int row) const { return layout_.with_xmin ? page.xmin(row) : 0; }
  // Its key, as an encoded Position. The order must hold the key's columns.
  std::string key_of(const Page& page, int row) const;

 private:
  pg::Sql typed(std::size_t place, pg::Sql value) const;
  pg::Sql columns_sql(std::size_t count) const;
  pg::Sql values_sql(std::span<const std::string> values) const;
  pg::Sql comparison(pg::Literal operation, std::span<const std::string> values) const;
  pg::Sql rows_sql(Range range, std::size_t limit) const;
  pg::Sql upper_bound_sql(const Position& upto) const;
  pg::Sql fingerprint_sql() const;
  pg::Sql page_sql(Range range, const std::vector<Fingerprint>& known, PageSize::Request size) const;
  pg::Rows fetch(Range range, const std::vector<Fingerprint>& known, PageSize::Request size);
  void prefer_indexes(pg::Transaction& transaction) const;
  void refuse_null_keys(pg::Transaction& transaction, const Position& after) const;
  void refuse_bad_keys(const pg::Rows& rows) const;
  Error null_key(const pg::Identifier& column) const;

  pg::Connection& connection_;
  const TableSpec& spec_;
  const TableShape& shape_;
  PageSize& page_size_;
  Layout layout_;
  std::vector<pg::Identifier> position_;  // The order, and for a table with no key its two stand-ins.
  std::vector<int> key_places_;           // Where the key's columns are in a position; empty unless all are.
  std::vector<int> nullable_places_;
};

}  // namespace rowcall
