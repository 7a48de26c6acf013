#pragma once

#include "cursor/compare/finds.hpp"

namespace rowcall {

// How the table stood when its first copy began. A row that is new to the copy was either there then, or has
// been written since and must fire.
struct CopyStart {
  Uncommitted writers;
  CursorValue highest_key;  // Only an integer key has one.
  CursorValue top;          // The cursor's.

  static CopyStart now(const WatchedTable& table, const CursorValue& top);
  bool operator==(const CopyStart&) const = default;
};

// Tells which differences between the table and its copy are events. By default all are.
class CopyRules {
 public:
  CopyRules() = default;
  // A row that is new to the copy is an insert if it passes `is_insert`, and else fires only if it was
  // written after the start. With `others_are_old`, such a row is known to have been updated.
  static CopyRules first_copy(const WatchedTable& table, RowTest is_insert,
                              const std::optional<CopyStart>& start, bool others_are_old = false);
  // A row that only the edit has moved in or out has not changed.
  static CopyRules where_edited(const std::string& earlier_where) {
    return {Kind::where_edited, {row_test::Meets{earlier_where}}};
  }
  // The earlier `where` fails or is not known, so no row that moves in or out can be trusted to have changed.
  static CopyRules where_unknown() { return {Kind::where_unknown, {}}; }

  // Gives a layout in this order whose pages tell what fires() asks.
  Layout layout(const WatchedTable& table, std::vector<Column> order) const;
  // Turns `change`, which comes as an insert, into what has happened to the row.
  bool fires(const TableSpec& spec, Change& change, std::optional<CopiedRow>& copied, const Page& page,
             int row) const;

 private:
  enum class Kind { all, first_copy, where_edited, where_unknown };

  CopyRules(Kind kind, std::vector<RowTest> tests) : kind_(kind), tests_(std::move(tests)) {}
  bool is_unseen_update(const TableSpec& spec, const Page& page, int row) const;

  Kind kind_ = Kind::all;
  std::vector<RowTest> tests_;
  bool others_are_old_ = false;
  std::vector<std::int64_t> open_at_start_;
};

struct Compared {
  Finds finds;
  int rows = 0;  // It has got through this many of the page's.
};

// Brings the copy of the page's unknown rows up to date, and gives the changes that this stands for. With a
// bucket, the rows move there, and the budget or the size of their old values may cut the page short. Without
// one, they stay where they are.
Compared compare_with_copy(const WatchedTable& table, const RangeReader& reader, const Page& page,
                           const KnownRows& known, const CopyRules& rules,
                           std::optional<std::int64_t> bucket);

}  // namespace rowcall
