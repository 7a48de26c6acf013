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
  for (const auto& [name, value] : object.members()) {
    if (!text.empty()) text += ',';
    append_quoted_element(text, name);
    text += "=>";
    value.is_null() ? void(text += "NULL") : append_quoted_element(text, value.text());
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

// The member of `exact` with this name, as a JSON string, or nothing. A column of JSON takes it only from a
// source that has JSON too, which the row shows with no more than other white space.
std::string_view exact_value(std::string_view exact, std::string_view name, std::string_view raw,
                             const TargetColumn& column) {
  std::string buffer;
  for (std::string_view members = exact.substr(1); !members.empty();) {
    const JsonMember member = take_json_member(members);
    if (member.name_text(buffer) != name) continue;
    if (!holds_json(column) || column.is_array) return member.value;
    const auto without_space = [](std::string text) {
      std::erase_if(text, [](char c) { return c == ' ' || c == '\t' || c == '\n' || c == '\r'; });
      return text;
    };
    if (without_space(Json::parse(member.value).text()) == without_space(std::string(raw)))
      return member.value;
  }
  return {};
}

bool is_in_key(const MirrorRow& row, std::size_t place) {
  return std::ranges::count(row.key_columns, place) > 0;
}

}  // namespace

std::vector<const MirrorRow*> addresses_of(const std::vector<MirrorRow>& rows) {
  std::vector<const MirrorRow*> addresses(rows.size());
  std::ranges::transform(rows, addresses.begin(), [](const MirrorRow& row) { return &row; });
  return addresses;
}

void append_quoted_element(std::string& out, std::string_view text) {
  out += '"';
  for (const char c : text) out.append(c == '"' || c == '\\' ? 1 : 0, '\\').push_back(c);
  out += '"';
}

void add_to_list(Sql& list, pg::Literal separator, const Sql& item) {
  if (!list.empty()) list << separator;
  list << item;
}

MirrorStatements::MirrorStatements(const MirrorTarget& target) : target_(target) {
  for (std::size_t at = 0; at < target.columns.size(); ++at) places_[target.columns[at].name.name()] = at;
}

std::optional<std::size_t> MirrorStatements::place_of(std::string_view column) const {
  const auto found = places_.find(column);
  return found == places_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::size_t> MirrorStatements::places_of_key(const std::vector<std::string>& key) const {
  if (key.empty()) throw Error("a mirror needs a key, and the job has none", "give the job a table and key");
  std::vector<std::size_t> places;
  for (const std::string& name : key) {
    const auto place = place_of(name);
    if (!place) {
      throw Error(fmt::format("{} lacks the key column \"{}\"", target_.name.text(), name),
                  "add that column, or give the job another key");
    }
    places.push_back(*place);
  }
  return places;
}

MirrorRow MirrorStatements::fit(std::string_view json, const std::vector<std::string>& key, bool is_delete,
                                std::string_view exact) const {
  MirrorRow row{is_delete, places_of_key(key), std::vector<bool>(target_.columns.size())};
  if (!json.starts_with('{')) throw Error("the row is not a JSON object");

  std::vector<std::string_view> key_values(key.size(), "null");
  std::string buffer;
  row.record.reserve(is_delete ? 0 : json.size() + json.size() / 8);
  std::size_t next = 0;
  for (std::string_view members = json.substr(1); !members.empty();) {
    const JsonMember member = take_json_member(members);
    const auto& [name, value] = member;
    if (name.empty()) break;
    // The columns mostly come in the target's order.
    const std::string_view plain_name = member.name_text(buffer);
    const bool is_next = next < target_.columns.size() && target_.columns[next].name.name() == plain_name;
    const auto place = is_next ? std::optional(next) : place_of(plain_name);
    row.has_left_out |= !place;
    if (!place) continue;
    next = *place + 1;
    const TargetColumn& column = target_.columns[*place];
    if (const auto part = std::ranges::find(row.key_columns, *place); part != row.key_columns.end()) {
      key_values[part - row.key_columns.begin()] = value;
    } else if (is_delete || column.is_generated()) {
      continue;
    }
    const std::string_view text =
        exact.empty() ? exact : exact_value(exact, column.name.name(), value, column);
    if (column.rounding.changes(text.empty() ? value : text)) {
      throw Error(fmt::format(R"({} would round or cut the value of "{}", which is {} there)",
                              target_.name.text(), column.name.name(), column.type));
    }
    row.has_column[*place] = true;
    row.record.append(row.record.empty() ? "{" : ",").append(name).push_back(':');
    text.empty() ? append_value(row.record, value, column) : void(row.record += text);
  }
  row.record += '}';
  for (std::size_t at = 0; at < key.size(); ++at) {
    if (key_values[at] == "null")
      throw Error(fmt::format("the row has no value for its key \"{}\"", key[at]));
    row.key.append(at == 0 ? "" : ",").append(key_values[at]);
  }
  return row;
}

void MirrorStatements::clear_columns(MirrorRow& row, const std::vector<std::string>& names) const {
  for (const std::string& name : names) {
    const auto place = place_of(name);
    if (place) clear_column(row, *place);
  }
}

// A member that a record lacks is read as NULL.
void MirrorStatements::clear_column(MirrorRow& row, std::size_t place) const {
  const TargetColumn& column = target_.columns[place];
  if (row.is_delete || row.has_column[place] || column.is_generated() || column.is_serial) return;
  row.cleared.push_back(place);
  row.has_column[place] = !column.is_not_null;
}

bool MirrorStatements::may_be_renamed(const MirrorRow& row, std::size_t place) const {
  return row.has_left_out && !row.is_delete && !row.has_column[place] &&
         !target_.columns[place].is_generated();
}

bool MirrorStatements::has_deferrable_key(const MirrorRow& sample) const {
  return std::ranges::all_of(sample.key_columns,
                             [&](std::size_t at) { return target_.columns[at].is_deferrably_unique; });
}

std::vector<Sql> MirrorStatements::write(MirrorRows page) const {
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

bool MirrorStatements::may_cascade(MirrorRows page) const {
  std::vector<std::size_t> risky;
  for (std::size_t at = 0; at < target_.columns.size(); ++at) {
    const TargetColumn& column = target_.columns[at];
    if (column.cascades_updates || (column.is_always_identity && target_.cascades_deletes))
      risky.push_back(at);
  }
  return std::ranges::any_of(page, [&](const MirrorRow* row) {
    if (row->is_delete) return target_.cascades_deletes;
    return std::ranges::any_of(risky, [&](std::size_t at) {
      return (row->has_column[at] || target_.columns[at].is_generated()) && !is_in_key(*row, at);
    });
  });
}

// Only the last version of each row is written, since one statement cannot change a row twice. Deletes go
// first, to free the unique values that a changed key takes along.
void MirrorStatements::write_alike(MirrorRows rows, std::vector<Sql>& statements) const {
  std::unordered_map<std::string_view, const MirrorRow*> last_versions(rows.size());
  for (const MirrorRow* row : rows) last_versions[row->key] = row;
  std::vector<const MirrorRow*> deletes, upserts;
  for (const MirrorRow* row : rows) {
    if (last_versions[row->key] == row) (row->is_delete ? deletes : upserts).push_back(row);
  }
  if (!deletes.empty()) statements.push_back(delete_statement(deletes));
  if (upserts.empty()) return;
  const MirrorRow& sample = *upserts.front();
  if (const Sql differs = has_other_identity(sample); !differs.empty()) {
    statements.push_back(Sql("DELETE FROM ")
                         << target_.name << " AS t USING " << recordset(upserts, sample.has_column)
                         << " WHERE " << same_key_sql(sample) << " AND (" << differs << ")");
  }
  std::ranges::move(upsert_statements(upserts), std::back_inserter(statements));
}

// Each value goes through its type's input function, as with COPY: one that does not
// fit is refused, where a cast would cut it short.
Sql MirrorStatements::recordset(MirrorRows rows, const std::vector<bool>& has_column) const {
  std::size_t size = 1;
  for (const MirrorRow* row : rows) size += row->record.size() + 1;
  std::string records;
  records.reserve(size);
  for (const MirrorRow* row : rows) records.append(records.empty() ? "[" : ",").append(row->record);
  records += ']';
  Sql values, types;
  for (std::size_t at = 0; at < target_.columns.size(); ++at) {
    if (!has_column[at]) continue;
    const TargetColumn& column = target_.columns[at];
    const std::string_view text = column.is_array ? "text[]" : "text";
    add_to_list(types, ", ",
                Sql() << column.name << " " << pg::Configured{holds_json(column) ? text : column.type});
    add_to_list(values, ", ", Sql() << column.name);
    if (!holds_json(column)) continue;
    column.base == Base::json ? values << "::pg_catalog.json" : values << "::pg_catalog.jsonb";
    if (column.is_array) values << "[]";
  }
  return Sql("(SELECT ") << values << " FROM pg_catalog.json_to_recordset(" << pg::Param{std::move(records)}
                         << ") AS r(" << types << ")) r";
}

Sql MirrorStatements::keys_sql(MirrorRows rows) const {
  std::vector<bool> has_column(target_.columns.size());
  for (const std::size_t at : rows.front()->key_columns) has_column[at] = true;
  return recordset(rows, has_column);
}

Sql MirrorStatements::present_sql(MirrorRows rows) const {
  return keys_sql(rows) << " JOIN " << target_.name << " AS t ON " << same_spelling_sql(*rows.front());
}

Sql MirrorStatements::written_sql(MirrorRows rows) const {
  const MirrorRow& sample = *rows.front();
  Sql given, generated;
  for (std::size_t at = 0; at < target_.columns.size(); ++at) {
    const TargetColumn& column = target_.columns[at];
    if (sample.has_column[at] || !column.is_generated()) {
      add_to_list(given, ", ", (sample.has_column[at] ? Sql("r.") : Sql("t.")) << column.name);
    } else {
      generated << ", (" << pg::Configured{column.generation} << ")::" << pg::Configured{column.type}
                << " AS " << column.name;
    }
  }
  return Sql("(SELECT *") << generated << " FROM (SELECT " << given << " FROM "
                          << recordset(rows, sample.has_column) << " LEFT JOIN " << target_.name
                          << " AS t ON " << same_key_sql(sample) << ") given)";
}

Sql MirrorStatements::same_key_sql(const MirrorRow& sample) const {
  Sql match;
  for (const std::size_t at : sample.key_columns)
    add_to_list(match, " AND ", Sql("t.") << target_.columns[at].name << " = r." << target_.columns[at].name);
  return match;
}

// A key that changes only its spelling, as from 1 to 1.0, arrives as an insert and then a delete. Comparing
// the texts too keeps that delete from taking the new row.
Sql MirrorStatements::same_spelling_sql(const MirrorRow& sample) const {
  Sql match = same_key_sql(sample);
  for (const std::size_t at : sample.key_columns) {
    const pg::Identifier& name = target_.columns[at].name;
    match << " AND t." << name << "::text = r." << name << "::text COLLATE pg_catalog.\"C\"";
  }
  return match;
}

Sql MirrorStatements::delete_statement(MirrorRows rows) const {
  return Sql("DELETE FROM ") << target_.name << " AS t USING " << keys_sql(rows) << " WHERE "
                             << same_spelling_sql(*rows.front());
}

Sql MirrorStatements::has_other_identity(const MirrorRow& sample) const {
  Sql differs;
  for (std::size_t at = 0; at < target_.columns.size(); ++at) {
    const TargetColumn& column = target_.columns[at];
    if (sample.has_column[at] && column.is_always_identity && !is_in_key(sample, at))
      add_to_list(differs, " OR ", Sql("t.") << column.name << " <> r." << column.name);
  }
  return differs;
}

Sql MirrorStatements::insert_statement(MirrorRows rows) const {
  const MirrorRow& sample = *rows.front();
  Sql names;
  for (std::size_t at = 0; at < target_.columns.size(); ++at) {
    if (sample.has_column[at] && !target_.columns[at].is_generated())
      add_to_list(names, ", ", Sql() << target_.columns[at].name);
  }
  return Sql("INSERT INTO ") << target_.name << " AS t (" << names << ") OVERRIDING SYSTEM VALUE SELECT "
                             << names << " FROM " << recordset(rows, sample.has_column);
}

std::vector<Sql> MirrorStatements::upsert_statements(MirrorRows rows) const {
  const MirrorRow& sample = *rows.front();
  const bool is_deferrable = has_deferrable_key(sample);
  Sql changes, key;
  for (std::size_t at = 0; at < target_.columns.size(); ++at) {
    const TargetColumn& column = target_.columns[at];
    if (!sample.has_column[at] || column.is_generated() || column.is_always_identity) continue;
    add_to_list(changes, ", ",
                Sql() << column.name << (is_deferrable ? Sql(" = r.") : Sql(" = excluded.")) << column.name);
  }
  for (const std::size_t at : sample.cleared) {
    if (!sample.has_column[at]) add_to_list(changes, ", ", Sql() << target_.columns[at].name << " = DEFAULT");
  }
  std::vector<Sql> statements;
  Sql insert = insert_statement(rows);
  if (is_deferrable) {
    if (!changes.empty()) {
      statements.push_back(Sql("UPDATE ")
                           << target_.name << " AS t SET " << changes << " FROM "
                           << recordset(rows, sample.has_column) << " WHERE " << same_key_sql(sample));
    }
    insert << " WHERE NOT EXISTS (SELECT FROM " << target_.name << " AS t WHERE " << same_key_sql(sample)
           << ")";
  } else {
    for (const std::size_t at : sample.key_columns) add_to_list(key, ", ", Sql() << target_.columns[at].name);
    insert << " ON CONFLICT (" << key << ") DO ";
    changes.empty() ? insert << "NOTHING" : insert << "UPDATE SET " << changes;
  }
  statements.push_back(std::move(insert));
  return statements;
}

}  // namespace rowcall::sql
