#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/pg/sql.hpp"

namespace rowcall::sql {

// The text of one configured statement, around its {{ }} holes.
class Statement {
 public:
  // Throws Error unless this is one statement that leaves the transaction alone, with each hole where a
  // parameter can stand.
  explicit Statement(std::vector<std::string> literals);
  // The same for a query that is to stand in parentheses, which loses its semicolon.
  static Statement subquery(std::vector<std::string> literals);

  std::size_t holes() const { return literals_.size() - 1; }
  pg::Sql bind(std::span<const std::optional<std::string>> values) const;
  // With an expression in each hole.
  pg::Sql fill(std::span<const pg::Sql> expressions) const;
  // Whether EXPLAIN takes it.
  bool is_plannable() const;
  bool notifies() const;

 private:
  std::vector<std::string> literals_;
  std::vector<std::string> words_;  // Outside quotes and comments, in lower case.
  std::size_t tail_ = 0;            // How many characters there are from the semicolon on.
};

}  // namespace rowcall::sql
