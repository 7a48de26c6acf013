#pragma once

#include <map>
#include <string>
#include <vector>

#include "sinks/sql/tied_table.hpp"

namespace rowcall::sql {

// A table that a write involves does not fit its source, as between the two halves of a migration.
class UnfitTarget : public Error {
 public:
  using Error::Error;
};

// Writes a page together with the rows to which the target's constraints tie it.
//
// Events come in the order of their jobs, and not in that of the source's transactions, so a row may come
// before its parent, a parent's delete before its children have moved, or a unique value before its holder
// has let it go. The source meets the same constraints, so its present rows show the way out. This reads the
// rows that are involved from there, then those that they involve, and writes all in one statement, at whose
// end the server checks the foreign keys. A unique index is checked row by row, so a row that is in the way
// is lifted out first.
//
// Invariant: no row that its source still has is lost to a cascade. Where the rows cannot all stay, the write
// fails. It holds off all other mirrors' writes to tied tables from before it reads until it commits, so what
// it writes is never older than what is there.
class JointWrite {
 public:
  // Every other write to a table that `has_ties` calls this first.
  static void take_turn(pg::Transaction& transaction);

  // Both arguments outlive it. Without `has_foreign_keys`, the transaction writes as a replica. All members
  // throw Error.
  JointWrite(pg::Transaction& transaction, MirrorSources* sources, bool has_foreign_keys);

  // Plans a row of the page. `target` is as the row was fitted to it.
  void add(const MirrorTarget& target, MirrorRows rows);
  // With `has_clashed`, the page's own rows are in doubt. Tells whether any row went ahead of its event.
  bool run(bool has_clashed);

 private:
  using Names = TiedTable::Names;

  // Rows to read from a source.
  struct Wanted {
    TiedTable* table = nullptr;
    Names columns;
    Names values;  // JSON objects.
  };

  TiedTable& table(std::int64_t oid);
  void find_involved(TiedTable& of, const Names& keys, std::vector<Wanted>& wanted);
  void read(Wanted wanted);
  void plan_fresh(TiedTable& of, const std::string& key, MirrorRow row);

  pg::Transaction& transaction_;
  MirrorSources* sources_;
  bool has_foreign_keys_;
  std::map<std::int64_t, TiedTable> tables_;
  std::map<TiedTable*, Names> unexamined_;  // The keys of planned rows whose ties are yet to be followed.
  std::size_t rounds_ = 0;
};

}  // namespace rowcall::sql
