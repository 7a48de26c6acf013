#include "sinks/lua/operation.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.hpp"

namespace rowcall::lua {
namespace {

using pg::Identifier;
using pg::Param;
using pg::QualifiedName;
using pg::Sql;

constexpr std::size_t most_operations = 10'000;

std::string text_of(const Json& operation, std::string_view key) {
  const Json* value = operation.find(key);
  if (value == nullptr || value->type() != Json::Type::string)
    throw Error(fmt::format("{} must be a string", key));
  return value->as_string();
}

const Json::Object& cells_of(const Json& operation, std::string_view key) {
  const Json* cells = operation.find(key);
  if (cells == nullptr || cells->type() != Json::Type::object) {
    throw Error(fmt::format("{} must be a table of columns and values", key));
  }
  return cells->members();
}

void allow_only(const Json& operation, std::initializer_list<std::string_view> keys) {
  for (const auto& [key, value] : operation.members()) {
    if (key == "op" || key == "table" || std::ranges::find(keys, key) != keys.end()) continue;
    throw Error(fmt::format("{} takes no {}", text_of(operation, "op"), Json(key).dump()));
  }
}

Sql value_of(const QualifiedName& table, const Json::Member& cell) {
  const auto& [written, value] = cell;
  if (value.is_null()) return Sql("NULL");
  if (value.type() != Json::Type::array) return Sql() << Param{value.text()};
  const Identifier column = Identifier::parse(written);
  // Only the server knows whether the column wants an array or JSON.
  return Sql("(pg_catalog.json_populate_record(NULL::")
         << table << ", " << Param{Json(Json::Object{{column.name(), value}}).dump()} << "))." << column;
}

Sql where_clause(const QualifiedName& table, const Json& operation) {
  Sql clause;
  for (const auto& cell : cells_of(operation, "where")) {
    clause << (clause.empty() ? Sql(" WHERE ") : Sql(" AND ")) << Identifier::parse(cell.first);
    clause << (cell.second.is_null() ? Sql(" IS NULL") : Sql(" = ") << value_of(table, cell));
  }
  if (clause.empty()) throw Error("where may not be empty");
  return clause;
}

Sql insert_statement(const QualifiedName& table, const Json& operation) {
  allow_only(operation, {"row"});
  Sql columns;
  Sql values;
  for (const auto& cell : cells_of(operation, "row")) {
    if (!columns.empty()) {
      columns << ", ";
      values << ", ";
    }
    columns << Identifier::parse(cell.first);
    values << value_of(table, cell);
  }
  if (columns.empty()) return Sql("INSERT INTO ") << table << " DEFAULT VALUES";
  return Sql("INSERT INTO ") << table << " (" << columns << ") VALUES (" << values << ")";
}

// Empty if every cell to set was nil.
Sql update_statement(const QualifiedName& table, const Json& operation) {
  allow_only(operation, {"set", "where"});
  const Sql where = where_clause(table, operation);
  Sql assignments;
  for (const auto& cell : cells_of(operation, "set")) {
    if (!assignments.empty()) assignments << ", ";
    assignments << Identifier::parse(cell.first) << " = " << value_of(table, cell);
  }
  return assignments.empty() ? Sql() : Sql("UPDATE ") << table << " SET " << assignments << where;
}

Sql statement_for(const Json& operation, std::string_view own_table) {
  if (operation.type() != Json::Type::object) throw Error("it is not a table with op and table");
  const auto op = text_of(operation, "op");
  const auto table = QualifiedName::parse(text_of(operation, "table"));
  if (same_table(table.text(), own_table))
    throw Error(fmt::format("{} is the event's own table", table.text()));
  if (op == "insert") return insert_statement(table, operation);
  if (op == "update") return update_statement(table, operation);
  if (op != "delete") throw Error(R"(op must be "insert", "update" or "delete")");
  allow_only(operation, {"where"});
  return Sql("DELETE FROM ") << table << where_clause(table, operation);
}

}  // namespace

Json::Array operations_in(const Json& returned) {
  // `return condition and { ... }` gives false.
  if (returned.is_null() || returned == Json(false)) return {};
  if (returned.type() == Json::Type::object) {
    return returned.members().empty() ? Json::Array() : Json::Array{returned};
  }
  if (returned.type() != Json::Type::array) {
    throw Error(
        fmt::format("the script returned a {}, not nil, an operation or a list", name_of(returned.type())));
  }
  if (returned.items().size() > most_operations) {
    throw Error(fmt::format("the script returned more than {} operations", most_operations));
  }
  return returned.items();
}

std::vector<Sql> statements_for(const Json::Array& operations, std::string_view own_table) {
  std::vector<Sql> statements;
  for (std::size_t at = 0; at < operations.size(); ++at) {
    try {
      auto statement = statement_for(operations[at], own_table);
      if (!statement.empty()) statements.push_back(std::move(statement));
    } catch (const Error& error) {
      // The script may have made any name in it from the row.
      throw Error({fmt::format("operation {} is not valid", at + 1),
                   OutsideWords(fmt::format("operation {}: {}", at + 1, with_hint(error).reveal()))});
    }
  }
  return statements;
}

Reason with_hint(const Error& error) {
  return error.reason() + (error.hint().empty() ? "" : "; " + error.hint());
}

bool same_table(std::string_view left, std::string_view right) {
  if (left == right) return true;
  const auto one = QualifiedName::try_parse(left);
  const auto other = QualifiedName::try_parse(right);
  const auto schema_of = [](const QualifiedName& table) {
    return table.schema ? std::string_view(table.schema->name()) : "public";
  };
  return one && other && one->name == other->name && schema_of(*one) == schema_of(*other);
}

}  // namespace rowcall::lua
