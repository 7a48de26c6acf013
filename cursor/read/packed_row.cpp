#include "cursor/read/packed_row.hpp"

#include <algorithm>
#include <charconv>

#include "core/event/json_text.hpp"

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

}  // namespace

PackedRow::PackedRow(const std::vector<Column>& columns) : sql_(joining_call) {
  pg::Sql all_values;
  for (std::size_t first = 0; first < columns.size(); first += columns_per_group) {
    pg::Sql nulls("-1::int8");
    pg::Sql values;
    for (std::size_t place = first; place < std::min(first + columns_per_group, columns.size()); ++place) {
      const Column& column = columns[place];
      Field& field = fields_.emplace_back(Field{place == 0 ? "{\"" : ",\"", form_of(column)});
      append_json_escaped(field.key, column.name.name());
      field.key += "\":";
      added_bytes_ += field.key.size() + 4;
      const pg::Sql value = pg::Sql("s.") << column.name;
      // IS NULL would also hold for a composite value whose fields are all NULL.
      nulls = pg::Sql("(") << nulls << " * 2 + (" << value << " IS NOT DISTINCT FROM NULL)::int4)";
      values << ", "
             << (field.form == Form::left_to_server ? pg::Sql("pg_catalog.to_json(") << value << ")" : value);
    }
    sql_ << ", " << nulls;
    // A further group begins with an empty text, or else one with only NULLs would look like one empty value.
    all_values << (first == 0 ? values : pg::Sql(", ") << joining_call << ", ''" << values << ")");
  }
  sql_ << all_values << ")";
  // A function takes at most 100 arguments.
  constexpr std::size_t most_groups = (100 - columns_per_group) / 2;
  saves_work_ = columns.size() <= most_groups * columns_per_group &&
                2 * std::ranges::count(fields_, Form::left_to_server, &Field::form) < std::ssize(fields_);
}

// Any other type may be an array or a composite, or have a cast to json.
PackedRow::Form PackedRow::form_of(const Column& column) {
  const auto is_among = [&](std::initializer_list<std::string_view> types) {
    return std::ranges::any_of(types, [&](std::string_view type) { return column.has_type(type); });
  };
  if (is_among({"int2", "int4", "int8", "numeric", "float4", "float8"})) return Form::number;
  if (is_among({"text", "varchar", "bpchar", "name", "uuid", "bytea", "date", "time", "timetz", "interval",
                "inet", "cidr"}))
    return Form::string;
  if (is_among({"json", "jsonb"})) return Form::json;
  if (column.has_type("bool")) return Form::boolean;
  if (column.has_type("timestamp")) return Form::timestamp;
  return column.has_type("timestamptz") ? Form::timestamptz : Form::left_to_server;
}

// Calls `visit` with each field and its text, which has no data for NULL. False if more texts are left.
template <typename Visit>
bool PackedRow::visit_values(std::string_view packed, const Visit& visit) const {
  std::string_view numbers = packed;
  for (std::size_t first = 0; first < fields_.size(); first += columns_per_group) take_value(packed);
  for (std::size_t first = 0; first < fields_.size(); first += columns_per_group) {
    const std::string_view digits = take_value(numbers);
    std::int64_t nulls = 0;
    std::from_chars(digits.begin(), digits.end(), nulls);
    if (first > 0) take_value(packed);
    const std::size_t end = std::min(first + columns_per_group, fields_.size());
    for (std::size_t place = first; place < end; ++place) {
      const bool is_null = ((nulls >> (end - 1 - place)) & 1) != 0;
      visit(fields_[place], is_null ? std::string_view() : take_value(packed));
    }
  }
  return packed.data() == nullptr;
}

bool PackedRow::is_intact(std::string_view packed) const {
  return visit_values(packed, [](const Field&, std::string_view) {});
}

std::string PackedRow::json(std::string_view packed) const {
  std::string json;
  json.reserve(packed.size() + added_bytes_);
  visit_values(packed, [&](const Field& field, std::string_view text) {
    json += field.key;
    if (text.data() == nullptr) {
      json += "null";
    } else {
      append_value(json, field.form, text);
    }
  });
  json += '}';
  return json;
}

void PackedRow::append_value(std::string& json, Form form, std::string_view text) {
  if (form == Form::boolean) {
    json += text == "t" ? "true" : "false";
  } else if (form == Form::json || form == Form::left_to_server ||
             (form == Form::number && json_number_length(text) == text.size())) {
    json += text;
  } else {
    // NaN and Infinity are strings too.
    json += '"';
    const std::size_t start = json.size();
    if (form == Form::string) {
      append_json_escaped(json, text);
    } else {
      json += text;
    }
    const std::size_t space =
        form == Form::timestamp || form == Form::timestamptz ? text.find(' ') : text.npos;
    if (space != text.npos) {
      json[start + space] = 'T';
      // Each transaction is in UTC, so the offset is "+00". " BC" may follow it.
      if (form == Form::timestamptz) json.insert(start + text.rfind('+') + 3, ":00");
    }
    json += '"';
  }
}

}  // namespace rowcall
