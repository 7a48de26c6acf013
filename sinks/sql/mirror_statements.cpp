#include "sinks/sql/mirror_statements.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/event/json.hpp"
#include "core/event/json_text.hpp"

namespace rowcall::sql {
namespace {

using Base = TargetColumn::Base;
using pg::Sql;

bool holds_json(const TargetColumn& column) {
  return column.base == Base::json || column.base == Base::jsonb;
}

void append_as_string(std::string& out, std::string_view text) {
  out += '"';
  append_json_escaped(out, text);
  out += '"';
}

std::string hstore_text(const Json& object) {
  std::string text;
  const auto append_quoted = [&](const std::string& word) {
    text += '"';
    for (const char c : word) text.append(c == '"' || c == '\\' ? 1 : 0, '\\').push_back(c);
    text += '"';
  };
  for (const auto& [name, value] : object.members()) {
    if (!text.empty()) text += ',';
    append_quoted(name);
    text += "=>";
    value.is_null() ? void(text += "NULL") : append_quoted(value.text());
  }
  return text;
}

// JSON travels inside a string, so that the server takes none of its arrays for a dimension, and decodes
// none of its escapes.
void append_element(std::string& out, std::string_view raw, const TargetColumn& column) {
  if (holds_json(column) && raw != "null") {
    append_as_string(out, raw);
  } else if (column.base == Base::hstore && raw.starts_with('{')) {
    append_as_string(out, hstore_text(Json::parse(raw)));
  } else {
    out += raw;
  }
}

void append_value(std::string& out, std::string_view raw, const TargetColumn& column) {
  if (column.is_array && column.base != Base::other && raw.starts_with('[')) {
    out += '[';
    for (std::string_view items = raw.substr(1), item; !(item = take_json_item(items)).empty();) {
      if (out.back() != '[') out += ',';
      holds_json(column) ? append_element(out, item, column) : append_value(out, item, column);
    }
    out += ']';
  } else if (raw == "null" && holds_json(column) && column.is_not_null && !column.is_array) {
    // A row's JSON spells NULL and JSON's own null alike, and this column can only hold the second.
    append_as_string(out, raw);
  } else {
    append_element(out, raw, column);
  }
}

// The column's value in the recordset `r`.
Sql value_sql(const TargetColumn& column) {
  Sql value("r.");
  value << column.name;
  if (!holds_json(column)) return value;
  column.base == Base::json ? value << "::pg_catalog.json" : value << "::pg_catalog.jsonb";
  return column.is_array ? value << "[]" : value;
}

void add_to_list(Sql& list, pg::Literal separator, const Sql& item) {
  if (!list.empty()) list << separator;
  list << item;
}

}  // namespace

MirrorStatements::MirrorStatements(const MirrorTarget& target) : target_(target) {
  for (std::size_t at = 0; at < target.columns.size(); ++at) places_[target.columns[at].name.name()] = at;
}

std::optional<std::size_t> MirrorStatements::place_of(std::string_view column) const {
  const auto found = places_.find(column);
  return found == places_.end() ? std::nullopt : std::optional(found->second);
}

MirrorRow MirrorStatements::fit(std::string_view json, const std::vector<std::string>& key,
                                bool is_delete) const {
  if (key.empty()) throw Error("a mirror needs a key, and the job has none", "give the job a table and key");
  if (!json.starts_with('{')) throw Error("the row is not a JSON object");
  MirrorRow row{.is_delete = is_delete, .has_column = std::vector<bool>(target_.columns.size())};
  for (const std::string& name : key) {
    const auto place = place_of(name);
    if (!place) {
      throw Error(fmt::format("{} lacks the key column \"{}\"", target_.name.text(), name),
                  "add that column, or give the job another key");
    }
    row.key_columns.push_back(*place);
  }

  std::vector<std::string_view> key_values(key.size(), "null");
  std::string buffer;
  row.record.reserve(is_delete ? 0 : json.size() + json.size() / 8);
  for (std::string_view members = json.substr(1); !members.empty();) {
    const JsonMember member = take_json_member(members);
    const auto& [name, value] = member;
    if (name.empty()) break;
    const auto place = place_of(member.name_text(buffer));
    if (!place) continue;
    const TargetColumn& column = target_.columns[*place];
    if (const auto part = std::ranges::find(row.key_columns, *place); part != row.key_columns.end()) {
      key_values[part - row.key_columns.begin()] = value;
    } else if (is_delete || column.is_generated) {
      continue;
    }
    row.has_column[*place] = true;
    row.record.append(row.record.empty() ? "{" : ",").append(name).push_back(':');
    append_value(row.record, value, column);
  }
  row.record += '}';
  for (std::size_t at = 0; at < key.size(); ++at) {
    if (key_values[at] == "null")
      throw Error(fmt::format("the row has no value for its key \"{}\"", key[at]));
    row.key.append(at == 0 ? "" : ",").append(key_values[at]);
  }
  return row;
}

std::vector<Sql> MirrorStatements::write(std::span<const MirrorRow* const> page) const {
  std::vector<Sql> statements;
  while (!page.empty()) {
    const MirrorRow* upsert = nullptr;
    std::size_t count = 0;
    for (; count < page.size() && page[count]->key_columns == page[0]->key_columns; ++count) {
      if (page[count]->is_delete) continue;
      if (upsert != nullptr && upsert->has_column != page[count]->has_column) break;
      upsert = page[count];
    }
    write_alike(page.first(count), statements);
    page = page.subspan(count);
  }
  return statements;
}

// Only the last version of each row is written, since one statement cannot change a row twice. Deletes go
// first, to free the unique values that a changed key takes along.
void MirrorStatements::write_alike(std::span<const MirrorRow* const> rows,
                                   std::vector<Sql>& statements) const {
  std::unordered_map<std::string_view, const MirrorRow*> last_versions(rows.size());
  for (const MirrorRow* row : rows) last_versions[row->key] = row;
  for (const bool deletes : {true, false}) {
    const MirrorRow* sample = nullptr;
    std::string records;
    for (const MirrorRow* row : rows) {
      if (row->is_delete != deletes || last_versions[row->key] != row) continue;
      records.append(sample == nullptr ? "[" : ",").append(row->record);
      sample = row;
    }
    if (sample == nullptr) continue;
    records += ']';
    if (deletes) {
      statements.push_back(delete_statement(*sample, std::move(records)));
      continue;
    }
    if (const Sql differs = has_other_identity(*sample); !differs.empty())
      statements.push_back(delete_statement(*sample, records) << " AND (" << differs << ")");
    statements.push_back(upsert_statement(*sample, std::move(records)));
  }
}

// Each value goes through its type's input function, as with COPY: one that does not fit is refused, where
// a cast would cut it short.
Sql MirrorStatements::recordset(const MirrorRow& sample, std::string records) const {
  Sql columns;
  for (std::size_t at = 0; at < target_.columns.size(); ++at) {
    if (!sample.has_column[at]) continue;
    const TargetColumn& column = target_.columns[at];
    const std::string_view text = column.is_array ? "text[]" : "text";
    add_to_list(columns, ", ",
                Sql() << column.name << " " << pg::Configured{holds_json(column) ? text : column.type});
  }
  return Sql("pg_catalog.json_to_recordset(") << pg::Param{std::move(records)} << ") AS r(" << columns << ")";
}

// A key that changes only its spelling, as from 1 to 1.0, arrives as an insert and then a delete. Comparing
// the texts too keeps that delete from taking the new row.
Sql MirrorStatements::delete_statement(const MirrorRow& sample, std::string records) const {
  Sql match;
  for (const std::size_t at : sample.key_columns) {
    const TargetColumn& column = target_.columns[at];
    add_to_list(match, " AND ",
                Sql("t.") << column.name << " = " << value_sql(column) << " AND t." << column.name
                          << "::text = " << value_sql(column) << "::text COLLATE pg_catalog.\"C\"");
  }
  return Sql("DELETE FROM ") << target_.name << " AS t USING " << recordset(sample, std::move(records))
                             << " WHERE " << match;
}

// A row whose identity differs has to be replaced, since no UPDATE can set that column.
Sql MirrorStatements::has_other_identity(const MirrorRow& sample) const {
  Sql differs;
  for (std::size_t at = 0; at < target_.columns.size(); ++at) {
    const TargetColumn& column = target_.columns[at];
    if (sample.has_column[at] && column.is_always_identity && std::ranges::count(sample.key_columns, at) == 0)
      add_to_list(differs, " OR ", Sql("t.") << column.name << " <> r." << column.name);
  }
  return differs;
}

Sql MirrorStatements::upsert_statement(const MirrorRow& sample, std::string records) const {
  Sql names, values, changes, key;
  for (std::size_t at = 0; at < target_.columns.size(); ++at) {
    const TargetColumn& column = target_.columns[at];
    if (!sample.has_column[at] || column.is_generated) continue;
    add_to_list(names, ", ", Sql() << column.name);
    add_to_list(values, ", ", value_sql(column));
    if (!column.is_always_identity)
      add_to_list(changes, ", ", Sql() << column.name << " = excluded." << column.name);
  }
  for (const std::size_t at : sample.key_columns) add_to_list(key, ", ", Sql() << target_.columns[at].name);
  Sql statement("INSERT INTO ");
  statement << target_.name << " AS t (" << names << ") OVERRIDING SYSTEM VALUE SELECT " << values << " FROM "
            << recordset(sample, std::move(records)) << " ON CONFLICT (" << key << ") DO ";
  changes.empty() ? statement << "NOTHING" : statement << "UPDATE SET " << changes;
  return statement;
}

}  // namespace rowcall::sql
