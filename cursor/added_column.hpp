#pragma once

#include "cursor/progress.hpp"

namespace rowcall {

// What the first rows that are both in a table and in its copy show of a column that has just been added.
class AddedColumn {
 public:
  // The table outlives it.
  AddedColumn(const WatchedTable& table, const std::string& name);

  // Whether it has been filled with the values of a dropped column of the same name.
  bool has_values_of_namesake(const FirstValue& first) const;

  struct Judged {
    FirstValue first;
    bool is_in_doubt = false;  // The rows may as well have been filled with that value.
  };
  // Checks a guess at its first value. `counted` is what the table had at the last sweep, if it is the same
  // table. Throws PutOff.
  Judged judge(const FirstValue& guess, const std::optional<CountedWrites>& counted) const;

 private:
  struct Values {
    std::string copied;  // This is empty if the copied row has no such member.
    std::string present;
  };

  const WatchedTable& table_;
  std::vector<Values> rows_;
  bool has_all_rows_ = false;
};

// Gives some of the table's first rows, each as it is now and as the copy has it.
std::vector<std::pair<std::string, std::optional<CopiedRow>>> first_rows_and_copies(const WatchedTable& table,
                                                                                    int most);

}  // namespace rowcall
