#include "sinks/writing/answer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/settings/units.hpp"
#include "sinks/sink.hpp"

namespace rowcall::writing {
namespace {

constexpr std::int64_t void_oid = 2278;

// The text of a pseudo-type, such as an anonymous record, cannot be read back.
constexpr pg::Literal type_names_sql = R"(
SELECT CASE WHEN t.typtype = 'p' THEN 'text' ELSE pg_catalog.format_type(t.oid, -1) END
FROM pg_catalog.json_array_elements_text()";
constexpr pg::Literal type_names_end_sql = R"() WITH ORDINALITY AS c(type, place)
JOIN pg_catalog.pg_type t ON t.oid = c.type::oid ORDER BY c.place)";

void require_answer_size(std::size_t bytes) {
  if (bytes <= most_answer_bytes) return;
  throw Error(fmt::format("the statement returned more than the {} that an answer may have",
                          format_size(most_answer_bytes)));
}

// An array of each row's texts.
std::string cells_of(const pg::Rows& rows) {
  Json::Array all;
  std::size_t least_bytes = 0;
  for (int row = 0; row < rows.size(); ++row) {
    Json::Array cells;
    for (int column = 0; column < std::ssize(rows.columns()); ++column) {
      require_answer_size(least_bytes += rows.view(row, column).size() + 1);
      cells.push_back(rows.is_null(row, column) ? Json() : Json(rows.text(row, column)));
    }
    all.emplace_back(std::move(cells));
  }
  return Json(std::move(all)).dump();
}

}  // namespace

bool returns_rows(const pg::Rows& rows) {
  return std::ranges::any_of(rows.columns(), [](const auto& column) { return column.type_oid != void_oid; });
}

// Not every statement can stand inside another, so the server gets the texts back and spells them as JSON.
std::string answer_of(pg::Transaction& transaction, const pg::Rows& rows) {
  if (rows.empty()) return "[]";
  std::string cells = cells_of(rows);
  Json::Array oids;
  for (const auto& column : rows.columns()) oids.emplace_back(column.type_oid);
  const pg::Rows types = transaction.query(pg::Sql(type_names_sql)
                                           << pg::Param{Json(std::move(oids)).dump()} << type_names_end_sql);
  if (types.size() != std::ssize(rows.columns()))
    throw Error("the type of a returned column no longer exists");

  pg::Sql query("SELECT pg_catalog.row_to_json(r.*) FROM (SELECT ");
  for (int column = 0; column < std::ssize(rows.columns()); ++column) {
    if (column > 0) query << ", ";
    // The server has quoted the type's name.
    query << "(cells ->> " << pg::number(column) << "::int)::" << pg::Configured{types.view(column, 0)}
          << " AS " << pg::Identifier::from_catalog(rows.columns()[column].name);
  }
  const pg::Rows objects = transaction.query(query << " FROM pg_catalog.json_array_elements("
                                                   << pg::Param{std::move(cells)} << ") cells) r");
  std::string answer;
  for (int row = 0; row < objects.size(); ++row)
    answer.append(row == 0 ? "[" : ",").append(objects.view(row, 0));
  answer += ']';
  require_answer_size(answer.size());
  return answer;
}

}  // namespace rowcall::writing
