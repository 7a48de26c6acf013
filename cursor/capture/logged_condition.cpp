#include "cursor/capture/logged_condition.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "core/event/json_text.hpp"
#include "core/event/key_text.hpp"
#include "core/text.hpp"
#include "cursor/capture/dropped_table.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall::capture {
namespace {

using pg::Sql;

struct Token {
  std::size_t begin = 0;
  std::string text;  // A name as the server reads it, or one other character.
  bool is_name = false;
};

bool is_in_word(char letter) {
  return letter == '_' || std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
         static_cast<unsigned char>(letter) > 127;
}

// Gives the end of the text that the quote at `at` begins, and adds that text to `inside`.
std::size_t end_of_quoted(std::string_view sql, std::size_t at, bool has_escapes, std::string& inside) {
  const char quote = sql[at];
  for (++at; at < sql.size(); inside += sql.substr(at++, 1)) {
    if (sql[at] == quote && sql.substr(at + 1, 1) != sql.substr(at, 1)) break;
    if (sql[at] == quote || (has_escapes && sql[at] == '\\')) ++at;
  }
  return at + 1;
}

std::size_t end_of_comment(std::string_view sql, std::size_t at) {
  for (int depth = 0; at < sql.size();) {
    const std::string_view pair = sql.substr(at, 2);
    const int step = static_cast<int>(pair == "/*") - static_cast<int>(pair == "*/");
    at += step == 0 ? 1 : 2;
    if ((depth += step) == 0) break;
  }
  return at;
}

// A string constant gives its first character, and a comment nothing.
std::vector<Token> tokens_of(std::string_view sql) {
  std::vector<Token> tokens;
  const auto after = [&](std::string_view mark, std::size_t from) {
    return std::min(sql.find(mark, from), sql.size()) + mark.size();
  };
  for (std::size_t at = 0; at < sql.size();) {
    const std::string_view rest = sql.substr(at);
    Token token{at, {rest[0]}};
    std::size_t word = 1;
    while (word < rest.size() && (is_in_word(rest[word]) || (rest[word] == '$' && rest[0] != '$'))) ++word;
    std::string inside;
    if (rest.starts_with("--") || rest.starts_with("/*")) {
      at = rest[0] == '-' ? after("\n", at) : end_of_comment(sql, at);
      continue;
    }
    if (rest[0] == '$' && rest.substr(word).starts_with('$')) {
      at = after(rest.substr(0, word + 1), at + word + 1);
    } else if (rest[0] == '\'' || rest.starts_with("e'") || rest.starts_with("E'")) {
      at = end_of_quoted(sql, sql.find('\'', at), rest[0] != '\'', inside);
    } else if (rest[0] == '"') {
      at = end_of_quoted(sql, at, false, inside);
      token = {token.begin, inside, true};
    } else if (is_in_word(rest[0])) {
      token = {at, folded(rest.substr(0, word)), true};
      at += word;
    } else if (++at; std::isspace(static_cast<unsigned char>(rest[0])) != 0) {
      continue;
    }
    tokens.push_back(std::move(token));
  }
  return tokens;
}

// Gives an object with the text of each column, or nothing if the row does not tell one of them.
std::optional<std::string> texts_of(const LoggedRow& row, const std::vector<Column>& columns) {
  std::string object = "{";
  for (const Column& column : columns) {
    const std::vector<std::string> name{column.name.name()};
    std::string value = row.texts.empty() ? "" : key_in_text(row.texts, name);
    const bool is_text = !value.empty();
    if (!is_text) value = key_in_text(row.json, name);
    const bool is_json = column.has_type("json") || column.has_type("jsonb");
    if (value.empty() || (is_json ? !is_text && value == "null" : value[0] == '[' || value[0] == '{'))
      return std::nullopt;
    if (object.size() > 1) object += ',';
    append_json_string(object, name[0]);
    object += ':';
    if (is_json && !is_text) {
      append_json_string(object, value);
    } else {
      object += value;
    }
  }
  return object + '}';
}

// Where the condition takes the whole row, that has the table's type, and so fits a function of it.
Sql test_sql(const TableSpec& spec, const Sql& condition, const std::vector<Column>& columns,
             bool is_whole_row, std::span<const std::string_view> objects) {
  Sql values;
  Sql texts("\"rowcall none\" int");
  for (const Column& column : columns) {
    next_item(values) << "texts." << column.name << "::" << column.type;
    if (column.collation) values << " COLLATE " << *column.collation;
    if (!is_whole_row) values << " AS " << column.name;
    texts << ", " << column.name << " text";
  }
  const Sql logged = Sql(" FROM pg_catalog.json_to_recordset(")
                     << pg::Param{fmt::format("[{}]", fmt::join(objects, ","))} << ") texts(" << texts << ")";
  Sql sql = Sql("SELECT (") << condition << ") IS TRUE FROM ";
  if (!is_whole_row) return sql << "(SELECT " << values << logged << ") " << spec.name.name;
  return sql << "pg_catalog.unnest(ARRAY(SELECT ROW(" << values << ")::" << spec.name << logged << ")) "
             << spec.name.name;
}

// A missing table or right may concern one row, as when a function goes by its values. If it concerns all,
// they have to wait, and then the condition raises for the table's rows too.
bool raises_for_table(pg::Connection& connection, const TableSpec& spec) {
  constexpr int most_rows = 8;
  bool has_raised = false;
  for (int row = 0; row < most_rows; ++row) {
    try {
      const pg::Rows found =
          pg::read(connection, Sql("SELECT ") << condition_sql(spec.where) << " FROM " << spec.name
                                              << " WHERE ctid = (SELECT ctid FROM " << spec.name << " OFFSET "
                                              << pg::number(row) << " LIMIT 1) LIMIT 1");
      return has_raised && found.empty();
    } catch (const pg::Failure& failure) {
      if (!failure.blames_statement()) return false;
      has_raised = true;
    }
  }
  return true;
}

std::vector<Verdict> verdicts_of(pg::Connection& connection, const TableSpec& spec, const Sql& condition,
                                 const std::vector<Column>& columns, bool is_whole_row,
                                 std::span<const LoggedRow> rows) {
  constexpr std::size_t rows_that_stand_for_all = 16;
  std::unordered_map<std::string, std::size_t> distinct;
  std::vector<std::string_view> objects;
  std::vector<std::optional<std::size_t>> places(rows.size());
  for (std::size_t at = 0; at < rows.size(); ++at) {
    std::optional<std::string> object = texts_of(rows[at], columns);
    if (!object) continue;
    const auto [known, is_new] = distinct.emplace(std::move(*object), objects.size());
    if (is_new) objects.emplace_back(known->first);
    places[at] = known->second;
  }
  const auto test = [&](std::size_t first, std::size_t count) {
    return pg::read(connection, test_sql(spec, condition, columns, is_whole_row,
                                         std::span(objects).subspan(first, count)));
  };
  std::vector<Verdict> found(objects.size(), Verdict::raises);
  bool has_tested_a_row = false;
  std::size_t raising = 0;
  // A range that raises is halved, until the rows to blame are alone.
  for (std::vector<std::pair<std::size_t, std::size_t>> ranges{{0, objects.size()}}; !ranges.empty();) {
    const auto [first, count] = ranges.back();
    ranges.pop_back();
    try {
      const pg::Rows results = test(first, count);
      for (int row = 0; row < results.size(); ++row)
        found.at(first + row) = results.flag(row, 0) ? Verdict::holds : Verdict::fails;
      has_tested_a_row = true;
    } catch (const pg::Failure& failure) {
      if (!may_blame_row(failure) && !failure.blames_statement()) throw;
      // A condition that raises without any row has to be mended, and the rows wait for that.
      if (count == objects.size()) test(0, 0);
      if (count > 1) {
        ranges.insert(ranges.end(), {{first, count / 2}, {first + count / 2, count - count / 2}});
      } else if (++raising == std::min(objects.size(), rows_that_stand_for_all) && !has_tested_a_row &&
                 !may_blame_row(failure) && raises_for_table(connection, spec)) {
        throw;
      }
    }
  }
  std::vector<Verdict> verdicts(rows.size());
  std::ranges::transform(places, verdicts.begin(),
                         [&](const auto& place) { return place ? found[*place] : Verdict::lacks_value; });
  return verdicts;
}

}  // namespace

LoggedCondition LoggedCondition::of(const TableSpec& spec, const TableShape& shape) {
  const std::string& table = spec.name.name.name();
  const std::vector<Token> tokens = tokens_of(spec.where);
  const auto text_at = [&](std::size_t at) { return at < tokens.size() ? tokens[at].text : ""; };
  const auto is_column = [&](const std::string& name) {
    return find_column(shape.all_columns, name) != nullptr;
  };
  LoggedCondition condition{spec.where};
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (!tokens[at].is_name) continue;
    condition.names.insert(tokens[at].text);
    if (tokens[at].text != table) continue;
    const std::string before = text_at(at - 1);
    if (text_at(at + 1) == "." && (before != "." || text_at(at - 2) + '.' + table == shape.full_name)) {
      // The database's name may come before the schema's.
      std::size_t first = at;
      while (text_at(first - 1) == "." && first >= 2) first -= 2;
      const std::size_t length = tokens[at].begin - tokens[first].begin;
      condition.text.replace(tokens[first].begin, length, length, ' ');
      const std::string next = text_at(at + 3);
      condition.takes_whole_row |=
          !is_column(text_at(at + 2)) && next != "(" && next != "." && before != "from";
    } else {
      const bool is_no_value = before == "." || before == ":" || before == "as" || before == "join" ||
                               (before == "from" && text_at(at - 2) != "distinct") || text_at(at + 1) == "(";
      condition.takes_whole_row |= !is_no_value && !is_column(table);
    }
  }
  return condition;
}

// Some types report a bad value as an error of syntax, or as an internal one.
bool may_blame_row(const pg::Failure& failure) {
  using enum pg::Cause;
  return failure.blames_values() || failure.is(too_large, bad_statement, unsupported, internal);
}

std::vector<Verdict> test_rows(pg::Connection& connection, const TableSpec& spec, const Sql& condition,
                               const std::vector<Column>& columns, std::span<const LoggedRow> rows) {
  return verdicts_of(connection, spec, condition, columns, false, rows);
}

std::vector<Verdict> test_where(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                                const std::vector<Column>& columns, std::span<const LoggedRow> rows) {
  const LoggedCondition condition = LoggedCondition::of(spec, shape);
  return verdicts_of(connection, spec, condition_sql(condition.text), columns,
                     condition.takes_whole_row && !is_dropped(shape), rows);
}

}  // namespace rowcall::capture
