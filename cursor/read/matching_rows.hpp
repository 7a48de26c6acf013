#pragma once

#include "cursor/read/sql_range_reader.hpp"

namespace rowcall {

// The rows of a table that pass its `where` and a further condition, page by page. It needs no saved
// progress.
class MatchingRows {
 public:
  // The first two arguments outlive it. All members throw Error.
  MatchingRows(pg::Connection& connection, const TableSpec& spec, const std::string& condition);

  const TableShape& shape() const { return shape_; }
  bool has_more() const { return has_more_; }
  // Gives the next rows as inserts. They are read during this call, never ahead of it.
  std::vector<Change> next_page();

 private:
  const TableShape shape_;
  PageSize page_size_;
  SqlRangeReader reader_;
  Position after_;
  bool has_more_ = true;
};

}  // namespace rowcall
