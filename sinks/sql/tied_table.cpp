#include "sinks/sql/tied_table.hpp"

#include <algorithm>

namespace rowcall::sql {
namespace {

using pg::Sql;

Sql column_of(pg::Literal alias, const std::string& name) {
  return Sql(alias) << "." << pg::Identifier::from_catalog(name);
}

Sql columns_of(pg::Literal alias, const TiedTable::Names& names) {
  Sql list;
  for (const std::string& name : names) add_to_list(list, ", ", column_of(alias, name));
  return list;
}

bool has_all(const TiedTable::Names& names, const TiedTable::Names& wanted) {
  return std::ranges::all_of(wanted,
                             [&](const std::string& name) { return std::ranges::count(names, name) > 0; });
}

}  // namespace

Sql object_sql(pg::Literal alias, const TiedTable::Names& columns, const TiedTable::Names& names) {
  Sql members;
  for (std::size_t at = 0; at < columns.size(); ++at)
    add_to_list(members, ", ",
                column_of(alias, columns[at]) << " AS " << pg::Identifier::from_catalog(names[at]));
  return Sql("(SELECT pg_catalog.row_to_json(k.*)::text FROM (SELECT ") << members << ") k)";
}

Sql refers_sql(const ForeignKey& link, pg::Literal child, pg::Literal parent) {
  return Sql("(") << columns_of(child, link.child.columns) << ") = ("
                  << columns_of(parent, link.parent.columns) << ")";
}

TiedTable::TiedTable(pg::Transaction& transaction, TargetTies read_ties,
                     std::optional<MirrorSources::Source> its_source)
    : ties(std::move(read_ties)),
      target(MirrorTarget::describe(transaction, ties.name, ties.oid)),
      source(std::move(its_source)),
      transaction_(transaction) {
  if (is_followed()) key = source->key;
}

bool TiedTable::is_deleted(const std::string& row_key) const {
  const auto planned = plan.find(row_key);
  return planned != plan.end() && planned->second.row.is_delete;
}

TiedTable::Groups TiedTable::groups(const Names& keys) const {
  Groups groups;
  for (const std::string& row_key : keys) {
    const MirrorRow& row = plan.at(row_key).row;
    if (row.is_delete) {
      groups.deletes.push_back(&row);
      continue;
    }
    const auto alike = std::ranges::find_if(
        groups.upserts, [&](const RowList& rows) { return rows.front()->has_column == row.has_column; });
    (alike == groups.upserts.end() ? groups.upserts.emplace_back() : *alike).push_back(&row);
  }
  return groups;
}

TiedTable::Groups TiedTable::all_groups() const {
  Names keys;
  for (const auto& [row_key, planned] : plan) keys.push_back(row_key);
  return groups(keys);
}

TiedTable::Names TiedTable::texts_of(const Sql& statement) const {
  const pg::Rows rows = transaction_.query(statement);
  Names texts;
  for (int row = 0; row < rows.size(); ++row) texts.push_back(rows.text(row, 0));
  return texts;
}

TiedTable::Names TiedTable::keys_of(MirrorRows rows) const {
  if (rows.empty()) return {};
  return texts_of(Sql("SELECT ") << object_sql("r", key, key) << " FROM " << statements.keys_sql(rows));
}

TiedTable::Names TiedTable::missing_parents(MirrorRows upserts, const ForeignKey& link,
                                            const TiedTable& parent) const {
  return texts_of(Sql("SELECT DISTINCT ")
                  << object_sql("c", link.child.columns, link.parent.columns) << " FROM "
                  << statements.written_sql(upserts) << " c WHERE pg_catalog.num_nulls("
                  << columns_of("c", link.child.columns) << ") = 0 AND NOT EXISTS (SELECT FROM "
                  << parent.target.name << " p WHERE " << refers_sql(link, "c", "p") << ")");
}

TiedTable::Names TiedTable::in_the_way(MirrorRows upserts, const UniqueRule& rule) const {
  // Rows with different keys differ in an index that has all of the key.
  if (has_all(rule.columns, key)) return {};
  const auto values_of = [&](const Sql& rows) {
    return Sql("(SELECT ") << object_sql("v", key, key) << " AS key, " << pg::Configured{rule.values}
                           << " FROM " << rows << " v WHERE " << pg::Configured{rule.covers} << ")";
  };
  return texts_of(Sql("SELECT DISTINCT t.key FROM ")
                  << values_of(Sql() << target.name) << " t JOIN "
                  << values_of(statements.written_sql(upserts)) << " n ON " << pg::Configured{rule.clash}
                  << " WHERE t.key <> n.key");
}

TiedTable::Names TiedTable::keys_after(const std::string& row_key, std::size_t count) const {
  const MirrorRow row = deletion(row_key);
  return texts_of(Sql("SELECT ") << object_sql("t", key, key) << " FROM " << target.name << " t WHERE ("
                                 << columns_of("t", key) << ") > (SELECT " << columns_of("r", key) << " FROM "
                                 << statements.keys_sql(std::array{&row}) << ") ORDER BY "
                                 << columns_of("t", key) << " LIMIT " << pg::number(count));
}

std::vector<Sql> TiedTable::leaving(const Groups& rows, const ForeignKey& link) const {
  std::vector<Sql> found;
  if (!rows.deletes.empty()) found.push_back(statements.present_sql(rows.deletes));
  if (has_all(key, link.parent.columns)) return found;
  for (const RowList& upserts : rows.upserts) {
    found.push_back(statements.written_sql(upserts)
                    << " r JOIN " << target.name << " t ON " << statements.same_key_sql(*upserts.front())
                    << " AND (" << columns_of("t", link.parent.columns) << ") IS DISTINCT FROM ("
                    << columns_of("r", link.parent.columns) << ")");
  }
  return found;
}

}  // namespace rowcall::sql
