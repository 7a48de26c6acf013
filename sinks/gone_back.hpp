#pragma once

#include <string>

namespace rowcall {

// Under this key, a sink can recall the number of the first event after the table's cursor last went back, as
// at a restore. From there on, a row below an earlier one need not be older.
inline std::string gone_back_key(const std::string& table) {
  return "/gone back/" + table;
}

}  // namespace rowcall
