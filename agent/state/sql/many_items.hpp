#pragma once

#include "agent/state/sql/engine.hpp"

namespace rowcall::state {

// A statement with a list in it, as of rows after VALUES. Starting a statement costs several times as much as
// one more item does. It comes in a few lengths only, since each is prepared and kept.
class ManyItems {
 public:
  // The values that all items share are numbered from ?1, and come before the first that is not numbered.
  ManyItems(std::string_view before, std::string_view item, std::string_view after = {}) {
    for (auto& [items, sql] : lengths_) {
      sql = before;
      for (std::size_t count = 0; count < items; ++count) sql.append(count == 0 ? "" : ",").append(item);
      sql += after;
    }
  }

  struct Statement {
    std::string_view sql;
    std::vector<Bound> values;
  };

  // Gives the statements for all items, each of which has `width` of the values.
  std::vector<Statement> statements(std::initializer_list<Bound> shared, std::span<const Bound> values,
                                    std::size_t width) const {
    std::vector<Statement> all;
    for (const auto& [items, sql] : lengths_) {
      for (; values.size() >= items * width; values = values.subspan(items * width)) {
        const auto own = values.first(items * width);
        std::vector<Bound>& bound = all.emplace_back(Statement{sql, shared}).values;
        bound.insert(bound.end(), own.begin(), own.end());
      }
    }
    return all;
  }

 private:
  std::array<std::pair<std::size_t, std::string>, 3> lengths_{{{100, ""}, {10, ""}, {1, ""}}};
};

}  // namespace rowcall::state
