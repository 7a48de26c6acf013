#pragma once

#include <string>
#include <string_view>

#include "cursor/catalog/table_shape.hpp"

// What a change of a column's type does to the values that it had.
namespace rowcall {

enum class TypeChange {
  none,     // They have the same text and order.
  widened,  // They mean the same, and their former text can be worked out.
  other,
};

// A column, and what type_of() gave for it at an earlier time.
struct FormerColumn {
  Column column;
  std::string type;

  TypeChange change() const;
  // Gives the value as the former type had it, or NULL if that type has no such value. A time that had no
  // zone was in this one.
  pg::Sql value_sql(const std::string& zone) const;
  // Whether two values in JSON, one from before the change and one from after, differ only by it.
  bool is_same_value(std::string_view before, std::string_view after, const std::string& zone) const;
  bool was_integer() const { return type == "integer"; }
};

// Gives an instant as the clocks of a zone show it.
pg::Sql local_time_sql(const pg::Sql& instant, const std::string& zone);

// Whether two values in JSON differ only in how lc_monetary has written their amounts.
bool is_same_money(std::string_view before, std::string_view after);

}  // namespace rowcall
