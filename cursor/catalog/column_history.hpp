#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Follows a table's columns through renames and drops. It is pure.
namespace rowcall {

// Some columns by the names that they had at one time, and by today's. A dropped one has no name today.
struct Naming {
  std::vector<std::string> then;
  std::vector<std::string> now;

  static Naming of(const std::vector<std::string>& names) { return {names, names}; }
  // A name that is not among them stays as it is.
  const std::string& name_now(const std::string& name) const;
  // The columns have since been renamed or dropped in that way.
  void follow(const Naming& later);
  // Renames the members of a row. That of a dropped column stays, unless another column now has its name.
  void rename_in(std::string& row) const;

  bool operator==(const Naming&) const = default;
};

// A saved row does not say when it was read, but the names of its members do. Gives the last naming that has
// just those, or else the last that has them all.
const Naming* naming_of(std::string_view row, std::span<const Naming> namings);

struct ColumnChanges {
  Naming moved;  // Those that were renamed or dropped.
  std::vector<std::string> added;

  bool is_empty() const { return moved.then.empty() && added.empty(); }
};

// A table's columns as the catalog has them.
struct NumberedColumns {
  std::string table;      // With its schema.
  std::string numbering;  // A number stands for the same column only while this stays the same.
  std::vector<std::int64_t> numbers;
  std::vector<std::string> names;
  // The job needs these too, and has been let do without them. An older state file does not say.
  std::optional<std::vector<std::string>> lacked;

  bool operator==(const NumberedColumns&) const = default;
};

struct ColumnHistory {
  NumberedColumns last_seen;
  Naming former;  // Every name that a column has lost.
  // The columns that the job's rows have had, the present ones last. Waiting events may have any of them.
  std::vector<Naming> namings;

  // A column is known by its number. In a table that was made anew, as by a restore, only its name is left.
  ColumnChanges follow(const NumberedColumns& present);
  // Takes the former names in a table that is built alike for those of its own columns.
  void inherit(const Naming& others);
  void note_read(const std::vector<std::string>& names);

  // Gives these names, and the present ones of the columns that had them.
  std::vector<std::string> with_later_names(std::vector<std::string> names) const;
  // Whether a column had this name, and none has it now.
  bool is_gone(const std::string& name) const;
  // Gives the naming of a saved row, or null if today's names are the same.
  const Naming* renaming_for(std::string_view row) const;

  bool operator==(const ColumnHistory&) const = default;
};

}  // namespace rowcall
