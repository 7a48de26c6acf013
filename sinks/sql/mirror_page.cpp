#include "sinks/sql/mirror_page.hpp"

#include <algorithm>

#include "sinks/sql/copy_text.hpp"
#include "sinks/sql/joint_write.hpp"

namespace rowcall::sql {

void MirrorPage::add(const MirrorStatements& target, const MirrorRow& row, bool is_new) {
  // A table's rows mostly follow each other.
  const auto known =
      std::find_if(targets_.rbegin(), targets_.rend(), [&](auto& each) { return each.first == &target; });
  (known == targets_.rend() ? targets_.emplace_back(&target, 0) : *known).second.push_back(&row);
  ++size_;
  are_all_new_ &= is_new;
}

bool MirrorPage::has_ties() const {
  return std::ranges::any_of(targets_, [](const auto& each) { return each.first->target().has_ties; });
}

bool MirrorPage::may_cascade() const {
  return !as_replica_ &&
         std::ranges::any_of(targets_, [](const auto& each) { return each.first->may_cascade(each.second); });
}

std::vector<std::string> MirrorPage::names_of_targets() const {
  std::vector<std::string> names;
  names.reserve(targets_.size());
  for (const auto& [target, rows] : targets_) names.push_back(target->target().name.text());
  return names;
}

// A replica's writes are not checked against a deferrable constraint.
bool MirrorPage::suits_copy() const {
  constexpr std::size_t fewest_rows_of_a_target = 100;
  return are_all_new_ && size_ >= fewest_rows_of_a_target * targets_.size() &&
         std::ranges::none_of(
             targets_, [](const auto& each) { return each.first->has_deferrable_key(*each.second.front()); });
}

std::vector<pg::Sql> MirrorPage::statements() const {
  std::vector<pg::Sql> all;
  for (const auto& [target, rows] : targets_) std::ranges::move(target->write(rows), std::back_inserter(all));
  return all;
}

void MirrorPage::write_in_turn(pg::Transaction& transaction, const std::function<void()>& write) const {
  if (as_replica_) write_as_replica(transaction);
  if (has_ties()) JointWrite::take_turn(transaction);
  write();
  if (has_ties()) transaction.query(pg::Sql("SET CONSTRAINTS ALL IMMEDIATE"));
}

void MirrorPage::write_plainly(pg::Transaction& transaction) const {
  write_in_turn(transaction, [&] {
    for (const pg::Sql& statement : statements()) transaction.query(statement);
  });
}

void MirrorPage::write_by_copy(pg::Transaction& transaction) const {
  write_in_turn(transaction, [&] {
    for (const auto& [target, rows] : targets_) {
      // Without the unique index that an upsert needs, a repeat would not fail, but double its rows.
      transaction.query(pg::Sql("EXPLAIN ") << target->upsert_statements(MirrorRows(rows).first(1)).back());
      CopyText text(*target, rows);
      transaction.copy(text.statement(), [&] { return text.next_piece(); });
      if (!text.has_given_all()) throw Error("a row cannot be spelt for COPY");
    }
  });
}

bool MirrorPage::write_jointly(pg::Transaction& transaction, MirrorSources* sources, bool has_clashed) const {
  if (as_replica_) write_as_replica(transaction);
  JointWrite write(transaction, sources, !as_replica_);
  for (const auto& [target, rows] : targets_) write.add(target->target(), rows);
  return write.run(has_clashed);
}

}  // namespace rowcall::sql
