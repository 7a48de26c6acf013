#include "sinks/sql/mirror_name.hpp"

#include "core/error.hpp"

namespace rowcall::sql {

MirrorName MirrorName::parse(std::string_view text) {
  using pg::TablePattern;
  if (!TablePattern::is_meant_by(text)) return MirrorName(TablePattern::only(pg::QualifiedName::parse(text)));
  TablePattern pattern = TablePattern::parse(text);
  const auto is_partial = [](const TablePattern::Part& part) {
    return part.has_wildcard && part.text() != "*";
  };
  if (is_partial(pattern.name) || (pattern.schema && is_partial(*pattern.schema))) {
    throw Error("in mirror, a * stands only for the whole name of a table or schema",
                R"(write mirror = "schema.*")");
  }
  return MirrorName(std::move(pattern));
}

pg::QualifiedName MirrorName::target_of(const pg::QualifiedName& source) const {
  pg::QualifiedName target = source;
  if (!pattern_.name.has_wildcard) target.name = pattern_.name.name;
  if (!follows_schema())
    target.schema = pattern_.schema ? std::optional(pattern_.schema->name) : std::nullopt;
  return target;
}

pg::QualifiedName MirrorName::target_of(std::string_view source) const {
  return target_of(is_one_table() ? pg::QualifiedName{std::nullopt, pattern_.name.name}
                                  : pg::QualifiedName::parse(source));
}

}  // namespace rowcall::sql
