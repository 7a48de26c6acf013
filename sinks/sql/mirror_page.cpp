#include "sinks/sql/mirror_page.hpp"

#include <algorithm>

#include "sinks/sql/joint_write.hpp"

namespace rowcall::sql {

void MirrorPage::add(const MirrorStatements& target, const MirrorRow& row) {
  // A table's rows mostly follow each other.
  const auto known =
      std::find_if(targets_.rbegin(), targets_.rend(), [&](auto& each) { return each.first == &target; });
  (known == targets_.rend() ? targets_.emplace_back(&target, 0) : *known).second.push_back(&row);
  ++size_;
}

bool MirrorPage::has_ties() const {
  return std::ranges::any_of(targets_, [](const auto& each) { return each.first->target().has_ties; });
}

bool MirrorPage::may_cascade() const {
  return !as_replica_ &&
         std::ranges::any_of(targets_, [](const auto& each) { return each.first->may_cascade(each.second); });
}

std::vector<pg::Sql> MirrorPage::statements() const {
  std::vector<pg::Sql> all;
  for (const auto& [target, rows] : targets_) std::ranges::move(target->write(rows), std::back_inserter(all));
  return all;
}

void MirrorPage::write_plainly(pg::Transaction& transaction) const {
  if (as_replica_) write_as_replica(transaction);
  if (has_ties()) JointWrite::take_turn(transaction);
  for (const pg::Sql& statement : statements()) transaction.query(statement);
  if (has_ties()) transaction.query(pg::Sql("SET CONSTRAINTS ALL IMMEDIATE"));
}

bool MirrorPage::write_jointly(pg::Transaction& transaction, MirrorSources* sources, bool has_clashed) const {
  if (as_replica_) write_as_replica(transaction);
  JointWrite write(transaction, sources, !as_replica_);
  for (const auto& [target, rows] : targets_) write.add(target->target(), rows);
  return write.run(has_clashed);
}

}  // namespace rowcall::sql
