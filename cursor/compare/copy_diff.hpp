#pragma once

#include "cursor/compare/finds.hpp"
#include "cursor/compare/row_migration.hpp"

namespace rowcall {

// Gives the column that most likely holds the time of each row's insert, or null.
const Column* creation_column(const TableShape& shape);
// Gives the place just before this time, in a column of times.
Position place_before(Time time, const Column& column, const TableShape& shape);

// How the table stood when its first copy began. A row that is new to the copy was either there then, or has
// been written since and must fire.
struct CopyStart {
  Uncommitted writers;
  CursorValue highest_key;    // Only an integer key has one.
  CursorValue top;            // The cursor's.
  Time clock;                 // If this is set, a row whose creation_column() is earlier is hardly new,
  bool trusts_clock = false;  // or is known not to be.
  std::optional<CountedWrites> counted;

  static CopyStart now(const WatchedTable& table, const CursorValue& top, Time clock = {});
  bool operator==(const CopyStart&) const = default;
};

// Tells which differences between the table and its copy are events. By default all are.
class CopyRules {
 public:
  enum class Verdict {
    none,     // No sink can have had the row, or get it.
    quiet,    // The row differs for a sink, but has not changed.
    skipped,  // It has changed, but before a reset.
    fires,
  };

  CopyRules() = default;

  // A row that is new to the copy is an insert if it passes `is_insert`, and else fires only if it was
  // written after the start. With `others_are_old`, such a row is known to have been updated.
  static CopyRules first_copy(const WatchedTable& table, RowTest is_insert,
                              const std::optional<CopyStart>& start, bool others_are_old = false);
  // The same after a reset, for a copy that still has the rows from before.
  static CopyRules renewal(const WatchedTable& table, RowTest is_insert,
                           const std::optional<CopyStart>& start);
  // A row that only the edit has moved in or out has not changed. One that was written as well may have.
  static CopyRules where_edited(row_test::Meets earlier_where, RowTest was_written);
  // The earlier `where` fails or is not known, so a row that moves in or out has changed only if it passes
  // this.
  static CopyRules where_unknown(RowTest was_written);

  // The copied rows may be from before this migration, which outlives the rules, and may be under this key.
  // If the columns are others, `is_unswept` holds for the rows that were written since the last sweep.
  void follow(const RowMigration& migration, std::vector<FormerColumn> former_key, RowTest is_unswept);

  // Gives a layout in this order whose pages tell what the members below ask.
  Layout layout(const WatchedTable& table, std::vector<Column> order) const;

  // Gives the encoded key under which the row may have been copied, if that is another than its own.
  std::optional<std::string> former_key(const Page& page, int row) const;
  // Gives the copied row the present columns, and tells whether that has changed its text.
  bool migrate(std::string& copied, const Change& change, const TableShape& shape, const Page& page,
               int row) const;
  // The job is losing its copy, and its new spans lack the row, so a poll will find it there.
  bool is_left_to_spans(const WatchedTable& table, const Page& page, int row) const;
  // The row fires even if the copy has it as it is.
  bool must_fire(const Page& page, int row) const {
    return kind_ == Kind::renewal && passes(page, row, must_insert);
  }
  // Turns `change`, which comes as an insert, into what has happened to the row.
  Verdict judge(const TableSpec& spec, Change& change, std::optional<CopiedRow>& copied,
                bool is_unread_old_row, const Page& page, int row) const;

 private:
  enum class Kind { all, first_copy, renewal, where_edited, where_unknown };
  // The places of the tests in a layout.
  enum Test {
    must_insert,
    was_written,
    has_higher_key,
    seems_inserted,
    met_earlier_where,
    was_written_after_migration,
    was_written_since_sweep,
    is_dated_later
  };

  void ask(Test place, RowTest test);
  bool passes(const Page& page, int row, Test place) const {
    return place < std::ssize(tests_) && page.passes(row, place);
  }
  bool asks_content() const { return kind_ == Kind::where_edited || kind_ == Kind::where_unknown; }
  bool is_asked(Test place) const {
    return place < std::ssize(tests_) && !std::holds_alternative<row_test::Never>(tests_[place]);
  }
  bool is_unseen_update(const TableSpec& spec, const Page& page, int row) const;
  Verdict judge_unseen(const TableSpec& spec, Change& change, const Page& page, int row) const;

  Kind kind_ = Kind::all;
  std::vector<RowTest> tests_;
  bool others_are_old_ = false;
  bool trusts_clock_ = false;
  std::vector<std::int64_t> open_at_start_;
  const RowMigration* migration_ = nullptr;
  std::vector<FormerColumn> former_key_;
};

// Tells whether a row that was never read is from before the job's start, and leaves its `json` plain.
bool take_mark_of_old_row(CopiedRow& row);

// Puts the change where its verdict says.
void note_verdict(Finds& finds, const TableSpec& spec, CopyRules::Verdict verdict, Change change);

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
