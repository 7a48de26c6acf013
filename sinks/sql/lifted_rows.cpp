#include "sinks/sql/lifted_rows.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "core/event/json.hpp"
#include "sinks/sql/joint_write.hpp"

namespace rowcall::sql {
namespace {

// Holds for the rows `alias` that are at these places.
pg::Sql at_places_sql(pg::Literal alias, const TiedTable::Names& places) {
  const pg::Sql listed = pg::Sql(" FROM pg_catalog.json_array_elements_text(")
                         << pg::Param{Json(Json::Array(places.begin(), places.end())).dump()}
                         << ") listed(place))";
  return pg::Sql("(") << alias << ".tableoid, " << alias
                      << ".ctid) IN (SELECT pg_catalog.split_part(place, ' ', 1)::oid, "
                         "pg_catalog.split_part(place, ' ', 2)::tid"
                      << listed;
}

pg::Sql record_sql(const MirrorTarget& target) {
  pg::Sql texts;
  for (const TargetColumn& column : target.columns) {
    add_to_list(texts, ", ",
                pg::Sql("CASE WHEN pg_catalog.num_nulls(t.")
                    << column.name << ") = 0 THEN pg_catalog.concat(t." << column.name << ") END AS "
                    << column.name);
  }
  return pg::Sql("(SELECT pg_catalog.row_to_json(k.*) FROM (SELECT ") << texts << ") k)";
}

// The server runs the statements in their order, since the select list asks for their results in that order.
// It checks foreign keys, and carries out their actions, only after the last.
pg::Sql as_one_statement(const std::vector<pg::Sql>& statements) {
  pg::Sql parts, results;
  for (std::size_t at = 0; at < statements.size(); ++at) {
    const auto name = pg::Identifier::from_catalog("rowcall " + std::to_string(at));
    add_to_list(parts, ", ", pg::Sql() << name << " AS (" << statements[at] << " RETURNING 1)");
    add_to_list(results, ", ", pg::Sql("(SELECT count(*) FROM ") << name << ")");
  }
  return pg::Sql("WITH ") << parts << " SELECT " << results;
}

// A child cannot move away from a parent that goes while its source has another name for the reference.
void require_movable(const TiedTable& child, MirrorRows upserts, const ForeignKey& link,
                     const TiedTable& parent, MirrorRows deletes) {
  const auto column = std::ranges::find_if(link.child.columns, [&](const std::string& name) {
    const auto place = child.statements.place_of(name);
    return place && child.statements.may_be_renamed(*upserts.front(), *place);
  });
  if (column == link.child.columns.end() || deletes.empty()) return;
  const pg::Sql referred = pg::Sql("SELECT '' FROM ") << parent.statements.present_sql(deletes) << " JOIN "
                                                      << child.statements.written_sql(upserts) << " c ON "
                                                      << refers_sql(link, "c", "t") << " LIMIT 1";
  if (parent.texts_of(referred).empty()) return;
  throw UnfitTarget(fmt::format(R"({} refers to {} by "{}", which its source lacks)",
                                child.target.name.text(), parent.target.name.text(), *column));
}

}  // namespace

void LiftedRows::find_in(const TiedTable& table) {
  const TiedTable::Groups rows = table.all_groups();
  for (const TiedTable::RowList& upserts : rows.upserts) {
    const MirrorStatements& statements = table.statements;
    if (const pg::Sql differs = statements.has_other_identity(*upserts.front()); !differs.empty()) {
      lift(table, statements.written_sql(upserts)
                      << " r JOIN " << table.target.name << " t ON "
                      << statements.same_key_sql(*upserts.front()) << " AND (" << differs << ")");
    }
    for (const UniqueRule& rule : table.ties.unique_rules) {
      if (rule.is_deferrable) continue;
      // Deletes go first anyway, and a row without a plan would only come back into the way.
      TiedTable::RowList holders;
      for (const std::string& key : table.in_the_way(upserts, rule)) {
        if (table.plan.contains(key) && !table.is_deleted(key)) holders.push_back(&table.plan.at(key).row);
      }
      if (!holders.empty()) lift(table, statements.present_sql(holders));
    }
  }
  // A foreign key's action must not reach a mirrored row that stays. Once its parent is lifted, such a row
  // comes back either to another parent with the same values, or to none, and then the write fails.
  for (const ForeignKey& link : table.ties.from_children) {
    const auto lift_if_referred = [&](const TiedTable::Groups& parents, const pg::Sql& children) {
      for (pg::Sql leaving : table.leaving(parents, link))
        lift(table, leaving << " WHERE EXISTS (SELECT FROM " << children << " c WHERE "
                            << refers_sql(link, "c", "t") << ")");
    };
    if (table.leaving(rows, link).empty()) continue;
    const TiedTable& child = tables_(link.child.table);
    for (const TiedTable::RowList& upserts : child.all_groups().upserts) {
      require_movable(child, upserts, link, table, rows.deletes);
      lift_if_referred(rows, child.statements.written_sql(upserts));
    }
    if (child.source && !child.is_followed())
      lift_if_referred({rows.deletes}, pg::Sql() << child.target.name);
  }
}

void LiftedRows::lift(const TiedTable& table, const pg::Sql& rows) {
  std::deque<std::pair<const TiedTable*, pg::Sql>> waiting{{&table, rows}};
  for (; !waiting.empty(); waiting.pop_front()) {
    const TiedTable& of = *waiting.front().first;
    const pg::Rows found = transaction_.query(
        pg::Sql("SELECT pg_catalog.concat(t.tableoid, ' ', t.ctid), ")
        << (of.key.empty() ? pg::Sql("''") : object_sql("t", of.key, of.key)) << ", " << record_sql(of.target)
        << " FROM " << waiting.front().second << " FOR UPDATE OF t");
    TiedTable::Names all, staying;
    for (int row = 0; row < found.size(); ++row) {
      if (!lifted_[&of].try_emplace(found.text(row, 0), Row{found.text(row, 1), found.text(row, 2)}).second)
        continue;
      all.push_back(found.text(row, 0));
      if (!of.is_deleted(found.text(row, 1))) staying.push_back(all.back());
    }
    if (all.empty()) continue;
    for (const ForeignKey& link : of.ties.from_children) {
      // What becomes of the target's own rows when their parent goes for good is for the foreign key to say.
      const TiedTable& child = tables_(link.child.table);
      const TiedTable::Names& places = child.source ? all : staying;
      if (places.empty()) continue;
      waiting.emplace_back(&child, pg::Sql() << child.target.name << " t JOIN " << of.target.name << " p ON "
                                             << refers_sql(link, "t", "p") << " WHERE "
                                             << at_places_sql("p", places));
    }
  }
}

void LiftedRows::add_statements(const TiedTable& table, std::vector<pg::Sql>& statements) const {
  std::vector<MirrorRow> returning;
  std::map<std::string_view, const Row*> by_key;
  if (const auto rows = lifted_.find(&table); rows != lifted_.end()) {
    for (const auto& [place, row] : rows->second) {
      by_key[row.key] = &row;
      if (table.is_deleted(row.key)) continue;
      std::string record = row.record;
      // Of two members with one name, the later counts.
      if (const auto planned = table.plan.find(row.key); planned != table.plan.end())
        record.replace(record.size() - 1, 1, ",").append(planned->second.row.record, 1);
      returning.push_back({.record = std::move(record)});
    }
  }
  TiedTable::Names others;
  for (const auto& [key, planned] : table.plan) {
    if (!by_key.contains(key)) others.push_back(key);
  }
  const TiedTable::Groups rows = table.groups(others);
  if (!rows.deletes.empty()) statements.push_back(table.statements.delete_statement(rows.deletes));
  for (const TiedTable::RowList& upserts : rows.upserts)
    std::ranges::move(table.statements.upsert_statements(upserts), std::back_inserter(statements));
  if (returning.empty()) return;
  for (const TargetColumn& column : table.target.columns)
    returning.front().has_column.push_back(!column.is_generated());
  statements.push_back(table.statements.insert_statement(addresses_of(returning)));
}

void LiftedRows::write(std::span<TiedTable* const> planned) {
  std::vector<pg::Sql> deletes, writes;
  for (const auto& [table, rows] : lifted_) {
    TiedTable::Names places;
    for (const auto& [place, row] : rows) places.push_back(place);
    deletes.push_back(pg::Sql("DELETE FROM ")
                      << table->target.name << " t WHERE " << at_places_sql("t", places));
    if (table->plan.empty()) add_statements(*table, writes);
  }
  for (const TiedTable* table : planned) add_statements(*table, writes);
  if (!deletes.empty()) transaction_.query(as_one_statement(deletes));
  if (!writes.empty()) transaction_.query(as_one_statement(writes));
}

}  // namespace rowcall::sql
