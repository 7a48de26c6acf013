#include "sinks/sql/joint_write.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "sinks/sql/lifted_rows.hpp"

namespace rowcall::sql {
namespace {

// The advisory lock of all mirrors in a database. Its bytes spell "rowcallm".
constexpr std::int64_t turn_lock = 0x726f7763616c6c6d;

// After this many rounds, the rows in the way seem to form a long chain, as when all positions of a list have
// moved up.
constexpr std::size_t rounds_before_guessing = 8;

// Another mirror's write is no reason to give up, so `lock_timeout` does not count.
pg::Sql turn_sql(pg::Literal function) {
  return pg::Sql(
             "WITH old AS MATERIALIZED (SELECT pg_catalog.current_setting('lock_timeout') AS setting) "
             "SELECT pg_catalog.set_config('lock_timeout', '0', true), pg_catalog.")
         << function << "(" << pg::number(turn_lock)
         << "::int8), pg_catalog.set_config('lock_timeout', setting, true) FROM old";
}

}  // namespace

void JointWrite::take_turn(pg::Transaction& transaction) {
  transaction.query(turn_sql("pg_advisory_xact_lock_shared"));
}

JointWrite::JointWrite(pg::Transaction& transaction, MirrorSources* sources, bool has_foreign_keys)
    : transaction_(transaction), sources_(sources), has_foreign_keys_(has_foreign_keys) {
  transaction.query(turn_sql("pg_advisory_xact_lock"));
}

TiedTable& JointWrite::table(std::int64_t oid) {
  if (const auto known = tables_.find(oid); known != tables_.end()) return known->second;
  TargetTies ties = TargetTies::read(transaction_, oid, has_foreign_keys_);
  auto source = sources_ != nullptr ? sources_->source_of(ties.name, ties.is_visible) : std::nullopt;
  TiedTable& of = tables_.try_emplace(oid, transaction_, std::move(ties), std::move(source)).first->second;
  for (const std::string& name : of.key) {
    if (!of.statements.place_of(name))
      throw UnfitTarget(fmt::format(R"({} lacks the key column "{}")", of.target.name.text(), name));
  }
  return of;
}

void JointWrite::add(const MirrorTarget& target, MirrorRows rows) {
  TiedTable& of = table(target.oid);
  Names key;
  for (const std::size_t at : rows.front()->key_columns) key.push_back(target.columns[at].name.name());
  const auto has_that_key = [&](const MirrorRow* row) {
    return row->key_columns == rows.front()->key_columns;
  };
  if (!std::ranges::equal(target.columns, of.target.columns, {}, &TargetColumn::name, &TargetColumn::name))
    throw pg::Failure(pg::Failure::Kind::unreachable, target.name.text() + " was altered during the write");
  if (!std::ranges::all_of(rows, has_that_key) || (!of.key.empty() && of.key != key))
    throw Error("the job's key has changed since the event, and the row clashes with another in " +
                target.name.text());
  of.key = std::move(key);
  const Names keys = of.keys_of(rows);
  for (std::size_t at = 0; at < rows.size(); ++at) {
    if (of.plan.insert_or_assign(keys[at], TiedTable::Planned{*rows[at]}).second)
      unexamined_[&of].push_back(keys[at]);
  }
}

void JointWrite::find_involved(TiedTable& of, const Names& keys, std::vector<Wanted>& wanted) {
  const auto want = [&](TiedTable& from, const Names& columns, Names values) {
    if (!values.empty()) wanted.push_back({&from, columns, std::move(values)});
  };
  const TiedTable::Groups rows = of.groups(keys);
  for (const TiedTable::RowList& upserts : rows.upserts) {
    for (const ForeignKey& link : of.ties.to_parents) {
      TiedTable& parent = table(link.parent.table);
      if (parent.is_followed()) want(parent, link.parent.columns, of.missing_parents(upserts, link, parent));
    }
    for (const UniqueRule& rule : of.ties.unique_rules) {
      Names holders = of.is_followed() ? of.in_the_way(upserts, rule) : Names();
      std::erase_if(
          holders, [&](const std::string& key) { return of.plan.contains(key) && of.plan.at(key).is_fresh; });
      // One link in each round would take as many rounds as the chain has rows.
      if (!holders.empty() && rounds_ > rounds_before_guessing)
        want(of, of.key, of.keys_after(holders.front(), of.plan.size()));
      want(of, of.key, std::move(holders));
    }
  }
  for (const ForeignKey& link : of.ties.from_children) {
    for (const pg::Sql& leaving : of.leaving(rows, link)) {
      const auto referred = [&](const TiedTable& child, const pg::Sql& object) {
        return of.texts_of(pg::Sql("SELECT DISTINCT ")
                           << object << " FROM " << leaving << " JOIN " << child.target.name << " c ON "
                           << refers_sql(link, "c", "t"));
      };
      TiedTable& child = table(link.child.table);
      if (child.is_followed()) want(child, child.key, referred(child, object_sql("c", child.key, child.key)));
      // The parent may be back, or another row may have taken over the values.
      const Names& columns = link.parent.columns;
      if (child.source && of.is_followed())
        want(of, columns, referred(child, object_sql("t", columns, columns)));
    }
  }
}

void JointWrite::plan_fresh(TiedTable& of, const std::string& key, MirrorRow row) {
  const auto [entry, is_new] = of.plan.try_emplace(key);
  TiedTable::Planned& planned = entry->second;
  if (std::exchange(planned.is_fresh, true)) return;
  planned.is_ahead = is_new || row.is_delete != planned.row.is_delete ||
                     (!row.is_delete && row.record != planned.row.record);
  for (const std::size_t place : planned.row.cleared) of.statements.clear_column(row, place);
  planned.row = std::move(row);
  unexamined_[&of].push_back(key);
}

void JointWrite::read(Wanted wanted) {
  TiedTable& of = *wanted.table;
  const bool is_by_key = wanted.columns == of.key;
  if (is_by_key)
    std::erase_if(wanted.values,
                  [&](const std::string& key) { return of.plan.contains(key) && of.plan.at(key).is_fresh; });
  if (wanted.values.empty()) return;
  std::vector<MirrorRow> rows;
  for (const MirrorSources::Row& row : sources_->read(*of.source, wanted.columns, wanted.values))
    rows.push_back(of.statements.fit(row.json, of.key, false, row.exact));
  const Names keys = of.keys_of(addresses_of(rows));
  for (std::size_t at = 0; at < rows.size(); ++at) plan_fresh(of, keys[at], std::move(rows[at]));
  // A job that sends no deletes is meant to leave its rows in the target.
  if (!is_by_key || !of.source->has_deletes) return;
  for (const std::string& key : wanted.values) plan_fresh(of, key, of.deletion(key));
}

bool JointWrite::run(bool has_clashed) {
  std::vector<Wanted> page;
  for (const auto& [of, keys] : unexamined_) {
    if (of->is_followed()) page.push_back({of, of->key, keys});
  }
  for (; !unexamined_.empty(); ++rounds_) {
    std::vector<Wanted> wanted;
    for (const auto& [of, keys] : std::exchange(unexamined_, {})) find_involved(*of, keys, wanted);
    // An event's version may be too old to fit the present rows.
    if (has_clashed || !wanted.empty()) {
      for (Wanted& own : std::exchange(page, {})) read(std::move(own));
    }
    for (Wanted& next : wanted) read(std::move(next));
  }

  std::vector<TiedTable*> planned;
  for (auto& [oid, of] : tables_) {
    if (!of.plan.empty()) planned.push_back(&of);
  }
  LiftedRows lifted(transaction_, [this](std::int64_t oid) -> TiedTable& { return table(oid); });
  for (const TiedTable* of : planned) lifted.find_in(*of);
  lifted.write(planned);
  transaction_.query(pg::Sql("SET CONSTRAINTS ALL IMMEDIATE"));

  // Before the commit, so that a crash cannot leave a row ahead with nothing to follow it. The refill's own
  // write waits for its turn, and so comes later.
  bool is_any_ahead = false;
  for (const TiedTable* of : planned) {
    Names keys;
    for (const auto& [key, row] : of->plan) {
      if (row.is_ahead) keys.push_back(key);
    }
    if (keys.empty()) continue;
    sources_->refill(*of->source, keys);
    is_any_ahead = true;
  }
  return is_any_ahead;
}

}  // namespace rowcall::sql
