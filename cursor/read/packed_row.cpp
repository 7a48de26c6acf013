#include "cursor/read/packed_row.hpp"

#include <algorithm>
#include <bit>
#include <charconv>

#include "core/event/json_text.hpp"
#include "core/event/json_writing.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

// A function takes at most 100 arguments, and a bigint has 63 bits.
constexpr std::size_t columns_per_group = 60;
constexpr char between_values = '\1';
constexpr pg::Literal joining_call = "pg_catalog.concat_ws(E'\\x01'";

// Takes the text up to the next separator. After the last one, `rest` has no data.
std::string_view take_value(std::string_view& rest) {
  const std::size_t end = rest.find(between_values);
  const std::string_view value = rest.substr(0, end);
  rest = end == std::string_view::npos ? std::string_view() : rest.substr(end + 1);
  return value;
}

// An enum is sent as a mark and its label, unless it has a cast to json.
pg::Sql label_sql(const Column& column, const pg::Sql& value) {
  return pg::Sql("CASE WHEN ")
         << value
         << " IS NOT NULL AND NOT EXISTS (SELECT FROM pg_catalog.pg_cast c JOIN pg_catalog.pg_type t "
            "ON t.oid = c.castsource WHERE c.casttarget = 'pg_catalog.json'::regtype AND t.typname = "
         << pg::Param{column.type.name.name()} << ") THEN pg_catalog.concat('=', " << value
         << ") ELSE pg_catalog.to_json(" << value << ")::text END";
}

// The separator is among the bytes that JSON escapes, so one search finds both.
void write_next_string(TextWriter& json, std::string_view& rest) {
  for (json << '"';;) {
    const std::size_t end = find_json_special(rest, 0);
    const char special = end == rest.size() ? between_values : rest[end];
    json << rest.substr(0, end);
    rest.remove_prefix(std::min(end + 1, rest.size()));
    if (special == between_values) break;
    write_json_escape(json, special);
  }
  json << '"';
}

// The low bits tell which of a group's columns are NULL.
std::uint64_t take_nulls(std::string_view& rest) {
  if (constexpr std::string_view none = "-0\1"; rest.starts_with(none)) {
    rest.remove_prefix(none.size());
    return 0;
  }
  const std::string_view digits = take_value(rest);
  std::int64_t nulls = 0;
  std::from_chars(digits.begin(), digits.end(), nulls);
  return nulls;
}

// A fixed count lets the compiler compare many bytes at once.
std::size_t count_separators(std::string_view text) {
  constexpr std::size_t step = 16;
  std::size_t count = 0;
  for (; text.size() >= step; text.remove_prefix(step)) {
    unsigned char in_step = 0;
    for (std::size_t at = 0; at < step; ++at) in_step += text[at] == between_values ? 1 : 0;
    count += in_step;
  }
  return count + std::ranges::count(text, between_values);
}

}  // namespace

PackedRow::PackedRow(const std::vector<Column>& columns, const std::vector<Column>& printed)
    : sql_(joining_call) {
  pg::Sql all_values;
  for (std::size_t first = 0; first < columns.size(); first += columns_per_group) {
    pg::Sql nulls("-1::int8");
    pg::Sql values;
    pg::Sql bare_values;
    for (std::size_t place = first; place < std::min(first + columns_per_group, columns.size()); ++place) {
      const Column& column = columns[place];
      const auto [form, is_array] = form_of(column);
      Field& field = fields_.emplace_back(Field{place == 0 ? "{\"" : ",\"", form, is_array});
      append_json_escaped(field.key, column.name.name());
      field.key += "\":";
      added_bytes_ += field.key.size() + 4;
      const pg::Sql value = pg::Sql("s.") << column.name;
      // IS NULL would also hold for a composite value whose fields are all NULL.
      nulls = pg::Sql("(") << nulls << " * 2 + (" << value << " IS NOT DISTINCT FROM NULL)::int4)";
      next_item(bare_values) << value;
      values << ", ";
      if (find_column(printed, column.name.name()) != nullptr) {
        values << "s." << text_name(column);
      } else if (form == Form::label) {
        values << label_sql(column, value);
      } else {
        values << (form == Form::left_to_server ? pg::Sql("pg_catalog.to_json(") << value << ")" : value);
      }
    }
    // Most rows have no NULL, which one call can tell.
    sql_ << ", CASE WHEN pg_catalog.num_nulls(" << bare_values << ") = 0 THEN '-0' ELSE " << nulls
         << "::text END";
    // A further group begins with an empty text, or else one with only NULLs would look like one empty value.
    all_values << (first == 0 ? values : pg::Sql(", ") << joining_call << ", ''" << values << ")");
  }
  sql_ << all_values << ")";
  // A function takes at most 100 arguments.
  constexpr std::size_t most_groups = (100 - columns_per_group) / 2;
  saves_work_ = columns.size() <= most_groups * columns_per_group &&
                2 * std::ranges::count(fields_, Form::left_to_server, &Field::form) < std::ssize(fields_);
}

// A cast to text cuts the spaces off a char, adds a mask to an inet, and spells out a boolean.
bool PackedRow::is_worth_printing_once(const Column& column) {
  const auto [form, is_array] = form_of(column);
  const auto types = {"numeric", "float4", "float8", "uuid", "date", "timestamp", "timestamptz", "jsonb"};
  return is_array || std::ranges::any_of(types, [&](const char* type) { return column.has_type(type); });
}

pg::Identifier PackedRow::text_name(const Column& column) {
  return pg::Identifier::from_catalog("rowcall text " + std::to_string(column.number));
}

// Objects from oid 16384 on are the users' own.
pg::Sql PackedRow::casts_are_usual_sql() {
  return pg::Sql(
      "NOT EXISTS (SELECT FROM pg_catalog.pg_cast WHERE oid >= 16384 AND castsource < 16384 "
      "AND castmethod = 'f' AND casttarget = 'pg_catalog.text'::regtype)");
}

std::pair<PackedRow::Form, bool> PackedRow::form_of(const Column& column) {
  const std::string_view type = column.type.name.name();
  if (!column.has_type(type)) return {column.is_enum ? Form::label : Form::left_to_server, false};
  const Form form = form_of(type.substr(type.starts_with('_') ? 1 : 0));
  return {form, type.starts_with('_') && form != Form::left_to_server};
}

// Any other type may be a composite, or have a cast to json.
PackedRow::Form PackedRow::form_of(std::string_view built_in) {
  const auto is_among = [&](std::initializer_list<std::string_view> types) {
    return std::ranges::find(types, built_in) != types.end();
  };
  if (is_among({"int2", "int4", "int8", "numeric", "float4", "float8"})) return Form::number;
  if (is_among({"text", "varchar", "bpchar", "name", "uuid", "bytea", "date", "time", "timetz", "interval",
                "inet", "cidr"}))
    return Form::string;
  if (is_among({"json", "jsonb"})) return Form::json;
  if (built_in == "bool") return Form::boolean;
  if (built_in == "timestamp") return Form::timestamp;
  return built_in == "timestamptz" ? Form::timestamptz : Form::left_to_server;
}

bool PackedRow::is_intact(std::string_view packed) const {
  // One follows each group's number, and one stands before each value and each further group.
  std::size_t expected = fields_.size() - 1;
  std::string_view numbers = packed;
  for (std::size_t first = 0; first < fields_.size(); first += columns_per_group) {
    const std::size_t columns = std::min(columns_per_group, fields_.size() - first);
    expected += first == 0 ? 1 : 2;
    expected -= std::popcount(take_nulls(numbers) & ((std::uint64_t{1} << columns) - 1));
  }
  return count_separators(packed) == expected;
}

void PackedRow::write_json(std::string_view packed, std::string& text) const {
  TextWriter json(text, packed.size() + added_bytes_);
  std::string_view numbers = packed;
  for (std::size_t first = 0; first < fields_.size(); first += columns_per_group) take_nulls(packed);
  for (std::size_t first = 0; first < fields_.size(); first += columns_per_group) {
    const std::uint64_t nulls = take_nulls(numbers);
    if (first > 0) take_value(packed);
    const std::size_t end = std::min(first + columns_per_group, fields_.size());
    for (std::size_t place = first; place < end; ++place) {
      const Field& field = fields_[place];
      json << field.key;
      if (((nulls >> (end - 1 - place)) & 1) != 0) {
        json << "null";
      } else if (field.form == Form::string && !field.is_array) {
        write_next_string(json, packed);
      } else if (field.is_array) {
        write_array(json, field.form, take_value(packed));
      } else {
        write_value(json, field.form, take_value(packed));
      }
    }
  }
  json << '}';
}

void PackedRow::write_value(TextWriter& json, Form form, std::string_view text) {
  if (form == Form::boolean) {
    json << (text == "t" ? "true" : "false");
  } else if (form == Form::string || (form == Form::label && text.starts_with('='))) {
    write_json_escaped(json << '"', text.substr(form == Form::label ? 1 : 0));
    json << '"';
  } else if (form == Form::json || form == Form::label || form == Form::left_to_server ||
             (form == Form::number && text.back() <= '9')) {
    json << text;
  } else if (const std::size_t space = text.find(' '); space == text.npos) {
    // NaN and infinity are strings.
    json << '"' << text << '"';
  } else {
    // Each transaction is in UTC, so an offset is "+00". " BC" may follow it.
    const std::size_t end = form == Form::timestamptz ? text.rfind('+') + 3 : text.size();
    json << '"' << text.substr(0, space) << 'T' << text.substr(space + 1, end - space - 1)
         << (form == Form::timestamptz ? ":00" : "") << text.substr(end) << '"';
  }
}

// The server writes {1,NULL,"a \"b\""}, with inner braces for further dimensions. Bounds that do not start at
// 1 come first, and JSON has no place for them.
void PackedRow::write_array(TextWriter& json, Form form, std::string_view text) {
  std::string unquoted;
  for (std::size_t at = text.find('{'); at < text.size(); ++at) {
    const char c = text[at];
    if (c == '{' || c == '}' || c == ',') {
      json << (c == '{' ? '[' : c == '}' ? ']' : c);
    } else if (c == '"') {
      const std::size_t start = at + 1;
      at = find_json_special(text, start);
      const std::string_view plain = text.substr(start, at - start);
      if (text.at(at) != '"') unquoted = plain;
      for (; text.at(at) != '"'; ++at) unquoted += text.at(at += text[at] == '\\' ? 1 : 0);
      write_value(json, form, at == start + plain.size() ? plain : unquoted);
    } else {
      const std::size_t start = at;
      while (text.at(at + 1) != ',' && text[at + 1] != '}') ++at;
      const std::string_view element = text.substr(start, at + 1 - start);
      element == "NULL" ? void(json << "null") : write_value(json, form, element);
    }
  }
}

}  // namespace rowcall
