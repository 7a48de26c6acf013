#pragma once

#include "cursor/read/table_reader.hpp"

namespace rowcall {

// Gives a copied row what the migrations since its copying have done to it, so that what still differs from
// the table has been written. It is pure.
struct RowMigration {
  struct Added {
    std::string name;
    FirstValue first_value;
    // It has a dropped column's name, or the catalog cannot tell it from a renamed one.
    bool may_be_heir = false;
    bool operator==(const Added&) const = default;
  };
  struct Retyped {
    std::string name;
    std::string former_type;
    bool operator==(const Retyped&) const = default;
  };
  struct Respelled {
    std::string name;
    std::string respelling;  // In JSON.
    bool operator==(const Respelled&) const = default;
  };

  std::vector<Naming> namings;  // A copied row has one of these, or the present columns.
  Naming moved;                 // All of the table's columns that were renamed or dropped, read or not.
  std::vector<Added> added;
  std::vector<Retyped> retyped;
  std::vector<Respelled> respelled;  // The oldest comes first.
  bool respells_money = false;
  // A rewrite gives every row a new xmin, so these are the writers after the one that came with the new
  // columns.
  std::optional<Uncommitted> later_writers;
  std::vector<std::int64_t> rewriters;

  // `copied` are the columns that the rows had before.
  void follow(const Naming& later, const std::vector<std::string>& copied);
  // The column that has this name now stands for the dropped one that had it.
  void take_back_drop(const std::string& name);
  // Holds for the rows that apply() calls written.
  RowTest was_written() const;
  // `present` is the row as it is now, or empty if it has gone.
  void apply(std::string& copied, std::string_view present, bool was_written, const TableShape& shape) const;

  bool operator==(const RowMigration&) const = default;
};

}  // namespace rowcall
