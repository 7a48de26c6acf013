#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rowcall::pg {

// A statement of the agent's own whose values and results travel in the server's binary form, so that bytes
// need no escaping.
struct BinaryStatement {
  // The values are the server's oids.
  enum Type : unsigned { bytea = 17, int8 = 20, text_type = 25 };

  std::string text;
  std::vector<unsigned> types;
  std::vector<std::optional<std::string>> values;
  bool is_kept = false;  // See Sql::kept().
};

}  // namespace rowcall::pg
