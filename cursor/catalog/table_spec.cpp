#include "cursor/catalog/table_spec.hpp"

#include <algorithm>

namespace rowcall {

TableSpec TableSpec::for_match(pg::QualifiedName table) const {
  TableSpec match = *this;
  match.name = std::move(table);
  match.pattern.reset();
  match.is_match = true;
  return match;
}

bool TableSpec::excludes(std::string_view column) const {
  return std::ranges::find(excluded_columns, column) != excluded_columns.end();
}

pg::TablePattern parse_exclusion(std::string_view text) {
  return pg::TablePattern::is_meant_by(text) ? pg::TablePattern::parse(text)
                                             : pg::TablePattern::only(pg::QualifiedName::parse(text));
}

bool is_excluded_by(std::span<const pg::TablePattern> exclusions, const pg::QualifiedName& table) {
  return std::ranges::any_of(exclusions, [&](const pg::TablePattern& exclusion) {
    return exclusion.schema ? exclusion.matches(table) : exclusion.name.matches(table.name);
  });
}

bool has_patterns(std::span<const TableSpec> entries) {
  return std::ranges::any_of(entries, [](const TableSpec& entry) { return entry.pattern.has_value(); });
}

std::optional<TableSpec> find_table(std::span<const TableSpec> entries, std::string_view name) {
  const auto table = pg::QualifiedName::try_parse(name);
  if (!table) return std::nullopt;
  for (const TableSpec& entry : entries) {
    if (!entry.pattern && entry.name == *table) return entry;
  }
  for (const TableSpec& entry : entries) {
    if (entry.pattern && entry.pattern->matches(*table) && !is_excluded_by(entry.excluded_tables, *table))
      return entry.for_match(*table);
  }
  return std::nullopt;
}

}  // namespace rowcall
