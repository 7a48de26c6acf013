#pragma once

#include <span>
#include <string>

#include "core/pg/sql.hpp"

namespace rowcall::pg {

// Gives one value for an array of any type, from the texts of its elements.
inline Param array_of(std::span<const std::string> elements) {
  std::string text = "{";
  for (const std::string& element : elements) {
    text += text.size() > 1 ? ",\"" : "\"";
    for (const char c : element) (c == '"' || c == '\\' ? text += '\\' : text) += c;
    text += '"';
  }
  return {text + '}'};
}

// Gives a FROM item with a row `listed(item, place)` for each element, counted from one. The planner is not
// shown how many there are, or it would plan a kept statement anew for each short list.
inline Sql listed(std::span<const std::string> elements, Literal type) {
  return Sql("unnest((SELECT ") << array_of(elements) << "::" << type
                                << "[])) WITH ORDINALITY listed(item, place)";
}

}  // namespace rowcall::pg
