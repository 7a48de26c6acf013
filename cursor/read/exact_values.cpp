#include "cursor/read/exact_values.hpp"

#include "cursor/read/row_sql.hpp"

namespace rowcall {
namespace {

using pg::Sql;

// Holds if the value's JSON may be less than its text. It is empty for a type whose JSON never is.
Sql may_lose_sql(const Column& column, const Sql& value, const Sql& text) {
  if (column.has_type("jsonb")) return Sql(value) << " = 'null'";
  if (column.has_type("json")) return Sql(value) << "::text ~ '^[ \\t]|[ \\t]$|[\\r\\n]|^null$'";
  const bool is_built_in = column.type.schema && column.type.schema->name() == "pg_catalog";
  const bool is_array = column.type.name.name().starts_with('_');
  if (is_built_in && is_array && !column.has_type("_json") && !column.has_type("_jsonb"))
    return Sql("pg_catalog.array_dims(") << value << ") ~ '\\[(?!1:)'";
  if (is_built_in && !is_array && !column.has_type("int2vector") && !column.has_type("oidvector")) return {};
  // An enum, or a type without a cast to json, has its text as its JSON.
  return Sql("pg_catalog.to_json(") << value << ")::text <> pg_catalog.to_json(" << text << ")::text";
}

}  // namespace

Sql with_exact_values_sql(const TableSpec& spec, const TableShape& shape, const Sql& content) {
  if (!spec.reads_exact_values) return content;
  Sql members;
  for (const Column& column : shape.columns) {
    const Sql value = Sql("s.") << column.name;
    // A cast to text need not be the type's own text, which is what its input function reads.
    const Sql text = Sql("pg_catalog.concat(") << value << ")";
    const Sql may_lose = may_lose_sql(column, value, text);
    if (may_lose.empty()) continue;
    next_item(members) << "CASE WHEN " << may_lose << " THEN "
                       << pg::Param{Json(column.name.name()).dump() + ':'} << "::text || pg_catalog.to_json("
                       << text << ")::text END";
  }
  Sql both = Sql("((") << content << ") || E'\\x02'";
  if (!members.empty())
    both << " || coalesce('{' || nullif(pg_catalog.array_to_string(ARRAY[" << members
         << "], ','), '') || '}', '')";
  return both << ")";
}

// JSON has the separator only as an escape, so the last one is ours even where a packed value has some too.
ContentParts split_exact_values(const TableSpec& spec, std::string_view both) {
  const std::size_t separator = spec.reads_exact_values ? both.rfind('\2') : both.npos;
  if (separator == both.npos) return {both, {}};
  return {both.substr(0, separator), both.substr(separator + 1)};
}

}  // namespace rowcall
