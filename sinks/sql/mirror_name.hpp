#pragma once

#include <string_view>
#include <utility>

#include "core/pg/table_pattern.hpp"

namespace rowcall::sql {

// The value of `mirror`: a table's name, in which a `*` for a whole part stands for that part of the
// source's.
class MirrorName {
 public:
  // Throws Error.
  static MirrorName parse(std::string_view text);

  pg::QualifiedName target_of(const pg::QualifiedName& source) const;
  // The same, for the text of a source's name. Throws Error if it is needed, and is no name.
  pg::QualifiedName target_of(std::string_view source) const;
  // All sources have the same target.
  bool is_one_table() const { return !pattern_.name.has_wildcard && !follows_schema(); }

 private:
  explicit MirrorName(pg::TablePattern pattern) : pattern_(std::move(pattern)) {}
  bool follows_schema() const { return pattern_.schema && pattern_.schema->has_wildcard; }

  pg::TablePattern pattern_;
};

}  // namespace rowcall::sql
