#pragma once

#include "cursor/read/packed_row.hpp"
#include "cursor/read/table_reader.hpp"

namespace rowcall {

// Writes the statements that read ranges of one table in one order. It asks no server.
class RangeSql {
 public:
  // How much of each row a statement asks for. The server may be able to give less where it cannot give all.
  enum class Detail {
    json,
    text_form,  // See text_form_sql().
    fingerprint,
    position,  // A fingerprint by content covers only the key.
  };

  // The first two arguments outlive it.
  RangeSql(const TableSpec& spec, const TableShape& shape, Layout layout);

  const Layout& layout() const { return layout_; }
  // The order's columns, and for a table with no key its two stand-ins.
  const std::vector<Column>& position_columns() const { return position_columns_; }
  // Where the key's columns are in a position; empty unless all are.
  const std::vector<int>& key_places() const { return key_places_; }
  const std::vector<int>& nullable_places() const { return nullable_places_; }
  const PackedRow& packed_row() const { return packed_row_; }

  // Gives the columns of a Page. Unless it `packs`, each row's content is its JSON.
  pg::Sql page_sql(const Position& after, const Position& upto, const Fingerprints& known,
                   PageSize::Request size, Detail detail, bool packs) const;
  // Gives the count and the sum of the fingerprints of the range's rows, or of enough to show that they
  // differ.
  pg::Sql digest_sql(const RangeReader::Range& range) const;
  // Gives the columns of RangeReader::Versions.
  pg::Sql versions_sql(const RangeReader::Range& range, std::int64_t horizon) const;
  // Gives them for many ranges, each of which is_plain(), with one plan for all.
  pg::Sql versions_sql(std::span<const RangeReader::Range> ranges, std::int64_t horizon) const;
  // Whether the range lies between two values of one column, and one unique index serves it.
  bool is_plain(const RangeReader::Range& range) const;
  pg::Sql positions_sql(const pg::Sql& condition) const;
  // Gives the condition that a row is at one of these encoded positions.
  pg::Sql at_positions_sql(std::span<const std::string> positions) const;
  pg::Sql test_sql(const RowTest& test) const;
  std::vector<int> hidden_null_places(const Position& after) const;
  std::vector<pg::Sql> with_null_checks(const Position& after, pg::Sql statement) const;

 private:
  std::vector<std::string> raw_values(std::span<const std::string> values) const;
  pg::Sql comparison(pg::Literal operation, std::span<const std::string> values) const;
  pg::Sql rows_sql(const Position& after, const Position& upto, std::size_t limit,
                   bool with_xmin = false) const;
  pg::Sql upper_bound_sql(const Position& upto) const;
  pg::Sql extra_sql(const RowValue& extra) const;
  std::vector<Column> columns_printed_once() const;
  pg::Sql printed_rows_sql(const pg::Sql& rows) const;
  pg::Sql fingerprint_sql(Detail detail, bool is_printed = false) const;
  pg::Sql content_sql(bool packs) const;

  const TableSpec& spec_;
  const TableShape& shape_;
  Layout layout_;
  std::vector<pg::Identifier> position_;  // The names of `position_columns_`.
  std::vector<Column> position_columns_;
  std::vector<int> key_places_;
  std::vector<int> nullable_places_;
  const std::vector<Column> printed_ = columns_printed_once();
  const PackedRow packed_row_{shape_.columns, printed_};
};

}  // namespace rowcall
