#include "cursor/sql/exact_values.hpp"

#include <algorithm>

#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

using pg::Sql;

// No column has this name.
constexpr std::string_view text_form_mark = R"("\u0000":"text form")";

bool is_built_in(const Column& column) {
  return column.type.schema && column.type.schema->name() == "pg_catalog";
}

// A cast to text need not give the type's own text, which is what its input function reads.
Sql text_sql(const Column& column) {
  return Sql("pg_catalog.concat(s.") << column.name << ")";
}

// Holds if the value's JSON may be less than its text. It is empty for a type whose JSON never is.
Sql may_lose_sql(const Column& column) {
  const Sql value = Sql("s.") << column.name;
  if (column.has_type("jsonb")) return Sql(value) << " = 'null'";
  if (column.has_type("json")) return Sql(value) << "::text ~ '^[ \\t]|[ \\t]$|[\\r\\n]|^null$'";
  const bool is_array = column.type.name.name().starts_with('_');
  if (is_built_in(column) && is_array && !column.has_type("_json") && !column.has_type("_jsonb"))
    return Sql("pg_catalog.array_dims(") << value << ") ~ '\\[(?!1:)'";
  if (is_built_in(column) && !is_array && !column.has_type("int2vector") && !column.has_type("oidvector"))
    return {};
  // An enum, or a type without a cast to json, has its text as its JSON.
  return Sql("pg_catalog.to_json(") << value << ")::text <> pg_catalog.to_json(" << text_sql(column)
                                    << ")::text";
}

// `members` may have a first member of the exact values.
Sql with_exact_values_of(const std::vector<Column>& columns, const Sql& content, Sql members) {
  for (const Column& column : columns) {
    const Sql may_lose = may_lose_sql(column);
    if (may_lose.empty()) continue;
    next_item(members) << "CASE WHEN " << may_lose << " THEN "
                       << pg::Param{Json(column.name.name()).dump() + ':'} << "::text || pg_catalog.to_json("
                       << text_sql(column) << ")::text END";
  }
  Sql both = Sql("((") << content << ") || E'\\x02'";
  if (!members.empty())
    both << " || coalesce('{' || nullif(pg_catalog.array_to_string(ARRAY[" << members
         << "], ','), '') || '}', '')";
  return both << ")";
}

}  // namespace

bool may_lose_values(const TableShape& shape) {
  return std::ranges::any_of(shape.columns,
                             [](const Column& column) { return !may_lose_sql(column).empty(); });
}

Sql with_exact_values_sql(const TableSpec& spec, const TableShape& shape, const Sql& content) {
  return spec.reads_exact_values ? with_exact_values_of(shape.columns, content, {}) : content;
}

Sql text_form_sql(const TableShape& shape) {
  Sql values;
  std::vector<Column> built_in;
  for (const Column& column : shape.columns) {
    if (is_built_in(column)) {
      built_in.push_back(column);
      next_item(values) << "s." << column.name;
    } else {
      next_item(values) << "CASE WHEN pg_catalog.num_nulls(s." << column.name << ") = 0 THEN "
                        << text_sql(column) << " END AS " << column.name;
    }
  }
  return with_exact_values_of(
      built_in, Sql("SELECT pg_catalog.row_to_json(texts.*)::text FROM (SELECT ") << values << ") texts",
      Sql() << pg::Param{std::string(text_form_mark)} << "::text");
}

bool is_text_form(std::string_view exact) {
  return !exact.empty() && exact.substr(1).starts_with(text_form_mark);
}

// JSON has the separator only as an escape, so the last one is ours even where a packed value has some too.
ContentParts split_exact_values(const TableSpec& spec, std::string_view both) {
  const std::size_t separator = spec.reads_exact_values ? both.rfind('\2') : both.npos;
  if (separator == both.npos) return {both, {}};
  return {both.substr(0, separator), both.substr(separator + 1)};
}

}  // namespace rowcall
