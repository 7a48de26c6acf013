#pragma once

#include "cursor/read/range_sql.hpp"
#include "cursor/read/read_ahead.hpp"

namespace rowcall {

// Once pages are read one after the other, it fetches the next ones while the caller is busy.
class SqlRangeReader final : public RangeReader {
 public:
  // The first four arguments outlive the reader, and so does a `proof`, without which reads prove nothing.
  SqlRangeReader(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                 PageSize& page_size, Layout layout, ReadProof* proof = nullptr);

  Page read(const Position& after, const Position& upto, const Fingerprints& known,
            std::optional<std::int64_t> most_wanted) override;
  void expect(const Position& after, const Position& upto, const Fingerprints& known) override;
  std::vector<bool> differ(std::span<const Range> ranges) override;
  std::vector<Versions> count_versions(std::span<const Range> ranges, std::int64_t horizon) override;
  std::set<std::string> existing(const std::vector<std::string>& positions) override;
  void fill_change(const Page& page, int row, Change& change) const override;
  std::string key_of(const Page& page, int row) const override;

 private:
  using Detail = RangeSql::Detail;

  const Layout& layout() const { return sql_.layout(); }
  pg::Sql page_sql(const Position& after, const Position& upto, const Fingerprints& known,
                   PageSize::Request size, Detail detail) const;
  Page page_of(const pg::Rows& rows, int size, bool more) const;
  pg::Rows fetch(const Position& after, const pg::Sql& statement);
  std::optional<pg::Rows> take_fetched(const Prefetch::Range& range, PageSize::Request& page);
  void fetch_ahead(Prefetch::Range range, PrefetchSize::Request size);
  void go_on_after(const Page& page, const Prefetch::Range& range, bool may_read_ahead);
  std::optional<Page> read_many(const Position& after, const Position& upto, const Fingerprints& known,
                                std::optional<std::int64_t> most_wanted, PageSize::Request size);
  std::optional<Page> read_suspect(const Position& after, const Position& upto, const Fingerprints& known);
  pg::Rows select_positions(const pg::Sql& condition, bool only_try);
  pg::ReadOptions read_options(bool is_large) const;
  void refuse_bad_keys(const pg::Rows& rows) const;
  BadKey null_key(const pg::Identifier& column) const;

  const TableConnection connection_;
  const TableSpec& spec_;
  const TableShape& shape_;
  PageSize& page_size_;
  RangeSql sql_;
  std::size_t suspects_ = 0;  // One of this many next rows has made a statement fail.

  bool may_pack_;
  std::size_t wanted_rows_ = 0;        // This many have been read with their content.
  std::optional<Position> last_read_;  // The last page ended here, and its range went on.
  bool may_read_ahead_ = true;
  PrefetchSize prefetch_size_;
  std::optional<Prefetch> present_;  // The next page comes from here.
  std::optional<Prefetch> coming_;
};

}  // namespace rowcall
