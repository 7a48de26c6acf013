#include "agent/loops/earlier_versions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "agent/loops/row_digest.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall::loops {
namespace {

using pg::Param;
using pg::Sql;

constexpr std::int64_t largest_scan = std::int64_t{4} << 20;
constexpr pg::Literal most_rows = " LIMIT 10000";
constexpr std::size_t longest_mentioned_key = 256;

// The server cannot see a deadlock that runs through the agent: the second connection waits behind an ALTER
// TABLE, which waits for the open write.
constexpr pg::Literal impatience =
    "SELECT pg_catalog.set_config('lock_timeout', '200ms', true), "
    "pg_catalog.set_config('statement_timeout', '2s', true)";
constexpr Duration longest_search = std::chrono::seconds(5);

// Key objects, by their text.
using Keys = std::map<std::string, Json>;

Json::Array values_of(const Keys& keys) {
  Json::Array values;
  for (const auto& [text, key] : keys) values.push_back(key);
  return values;
}

// Compares the table from inside the open write and from outside.
class Search {
 public:
  Search(const OpenWrite& write, pg::Transaction& outside, const TableSpec& spec, const TableShape& shape)
      : write_(write), touch_(write.touch), outside_(outside), spec_(spec), shape_(shape) {}

  EarlierVersions run(const Leads& leads) {
    EarlierVersions found;
    if (shape_.key_is_unique && !leads.likely.empty()) found = among(key_in(leads.likely));
    if (found.complete || (!touch_.readable && std::ssize(found.rows) >= touch_.updated + touch_.deleted))
      return found;
    if (is_small()) return among(Sql("true"));
    if (!shape_.key_is_unique) return found;
    Json::Array keys = leads.further();
    keys.insert(keys.end(), leads.likely.begin(), leads.likely.end());
    return among(key_in(std::move(keys)));
  }

 private:
  struct Version {
    Json key;
    state::WrittenRow row;
  };
  using Versions = std::map<std::string, Version>;

  EarlierVersions among(const Sql& scope) {
    EarlierVersions found;
    // An xmax may be a mere lock. That is harmless here, since a version counts only if the row's xmin
    // turns out to be this transaction; but it proves neither a delete nor that the list is whole.
    if (!touch_.readable) {
      for (auto& [key, version] : read_outside(is_ours("xmax") << " AND " << scope))
        found.rows.push_back(std::move(version.row));
      return found;
    }

    const Keys written = read_inside(is_ours("xmin") << " AND " << scope);
    const Versions replaced = written.empty() ? Versions() : read_outside(key_in(values_of(written)));
    // More new keys than inserts: an update has changed a key, and that row is not new.
    const bool new_keys_are_inserts = std::ssize(written) - std::ssize(replaced) <= touch_.inserted;
    std::int64_t explained = 0;
    for (const auto& [key, json] : written) {
      if (const auto version = replaced.find(key); version != replaced.end()) {
        found.rows.push_back(version->second.row);
        ++explained;
      } else if (new_keys_are_inserts) {
        found.rows.push_back({key});
      }
    }
    const std::int64_t deleted = touch_.deleted > 0 ? add_deleted(scope, written, found.rows) : 0;
    found.complete = deleted <= touch_.deleted && explained + deleted == touch_.updated + touch_.deleted;
    return found;
  }

  std::int64_t add_deleted(const Sql& scope, const Keys& written, std::vector<state::WrittenRow>& rows) {
    Versions marked = read_outside(is_ours("xmax") << " AND " << scope);
    Json::Array keys;
    for (const auto& [key, version] : marked) keys.push_back(version.key);
    const Keys remaining = read_inside(key_in(std::move(keys)));
    std::erase_if(marked,
                  [&](auto& each) { return written.contains(each.first) || remaining.contains(each.first); });
    for (auto& [key, version] : marked) rows.emplace_back(std::move(version.row)).deleted = true;
    return std::ssize(marked);
  }

  bool is_small() {
    const auto size =
        outside_.query(Sql("SELECT coalesce(sum(pg_catalog.pg_relation_size(member)), 0) FROM unnest(")
                       << Param{touch_.family} << "::oid[]) member");
    return size.integer(0, 0) <= largest_scan;
  }

  Sql is_ours(pg::Literal column) const {
    return Sql(column) << " = " << pg::number(static_cast<std::uint32_t>(write_.xid)) << "::xid";
  }

  // The LIMIT tells the planner how few they are.
  Sql key_in(Json::Array keys) const {
    const Param count{std::to_string(keys.size())};
    Sql columns;
    Sql aliases;
    Sql matches("true");
    for (int place = 0; const Column& column : shape_.key) {
      next_item(columns) << column.name << " ";
      columns << (column.kind == CursorKind::integer ? Sql("int8")
                  : column.operator_schema           ? Sql() << column.type
                                                     : Sql("text"));
      const auto alias = pg::Identifier::from_catalog(fmt::format("rowcall key {}", ++place));
      next_item(aliases) << alias;
      matches << " AND " << same_key_sql(column, Sql() << alias);
    }
    return Sql("EXISTS (SELECT FROM (SELECT * FROM pg_catalog.json_to_recordset(")
           << Param{Json(std::move(keys)).dump()} << ") k(" << columns << ") LIMIT " << count
           << ") \"rowcall keys\"(" << aliases << ") WHERE " << matches << ")";
  }

  Keys read_inside(const Sql& condition) {
    const auto rows =
        write_.transaction.query(Sql("SELECT pg_catalog.row_to_json(s.*) FROM (SELECT ")
                                 << column_list(identifiers_of(shape_.key)) << " FROM " << touch_.table
                                 << " WHERE " << condition << most_rows << ") s");
    Keys keys;
    for (int row = 0; row < rows.size(); ++row) {
      const Json key = Json::parse(rows.view(row, 0));
      keys.emplace(entity_of(key, key_names_), key);
    }
    return keys;
  }

  Versions read_outside(const Sql& condition) {
    const auto rows = outside_.query(
        Sql("SELECT (SELECT pg_catalog.row_to_json(r.*) FROM (SELECT) one")
        << row_join_sql(shape_.key) << "), CASE WHEN \"rowcall wanted\" THEN "
        << digest_sql(Sql("pg_catalog.row_to_json(r.*)")) << " END, \"rowcall xmin\" FROM (SELECT "
        << column_list(identifiers_of(shape_.columns)) << ", " << condition_sql(spec_.where)
        << " AS \"rowcall wanted\", xmin AS \"rowcall xmin\" FROM " << spec_.name << " WHERE " << condition
        << most_rows << ") s" << row_join_sql(shape_.columns));
    Versions versions;
    for (int row = 0; row < rows.size(); ++row) {
      const Json key = Json::parse(rows.view(row, 0));
      const std::string text = entity_of(key, key_names_);
      versions[text] = {key, {text, rows.text(row, 1), static_cast<std::uint32_t>(rows.integer(row, 2))}};
    }
    return versions;
  }

  const OpenWrite& write_;
  const Touch& touch_;
  pg::Transaction& outside_;
  const TableSpec& spec_;
  const TableShape& shape_;
  std::vector<std::string> key_names_ = names_of(shape_.key);
};

bool is_uuid(const std::string& text) {
  constexpr std::string_view form = "00000000-0000-0000-0000-000000000000";
  return std::ranges::equal(text, form, [](unsigned char c, char wanted) {
    return wanted == '-' ? c == '-' : std::isxdigit(c) != 0;
  });
}

bool could_be(const Json& value, const Column& column) {
  if (column.kind == CursorKind::integer)
    return value.as_int() && value.text() == std::to_string(*value.as_int());
  if (column.kind != CursorKind::text || value.type() != Json::Type::string) return false;
  const std::string& text = value.as_string();
  if (column.type.name.name() == "uuid") return is_uuid(text);
  return text.size() <= longest_mentioned_key && text.find('\0') == std::string::npos;
}

}  // namespace

EarlierVersions find_earlier_versions(const OpenWrite& write, const GuardedTable& guarded,
                                      const GuardedTable::View& view, const Leads& leads) {
  const Touch& touch = write.touch;
  // Only TRUNCATE lowers the counters.
  if (std::min({touch.inserted, touch.updated, touch.deleted}) < 0) return {};
  if (touch.updated + touch.deleted == 0) return {.complete = true};
  // A standby may show a version that is older than the one replaced.
  if (view.standby || !(view.shape.key_is_unique || guarded.spec().keeps_copy)) return {};

  EarlierVersions found;
  write.transaction.query(Sql("SAVEPOINT rowcall_search"));
  try {
    write.transaction.query(Sql(impatience));
    const auto connection = guarded.connection();
    pg::Transaction outside(*connection, access_for(guarded.spec()), Stopwatch::now() + longest_search);
    outside.query(Sql(impatience));
    found = Search(write, outside, guarded.spec(), view.shape).run(leads);
  } catch (const Error& error) {
    log::write(log::Level::debug, {guarded.job()},
               fmt::format("a write to {} will count as anyone's: {}", touch.table.text(), error.what()));
  }
  write.transaction.query(Sql("ROLLBACK TO rowcall_search"));
  return found;
}

Json::Array keys_mentioned_in(const Json& row, const std::vector<Column>& key) {
  Json::Array keys;
  if (key.size() != 1 || row.type() != Json::Type::object) return keys;
  for (const auto& [name, value] : row.members()) {
    if (could_be(value, key[0])) keys.emplace_back(Json::Object{{key[0].name.name(), value}});
  }
  return keys;
}

}  // namespace rowcall::loops
