#include "cursor/read/top_check.hpp"

#include <utility>

#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

constexpr int most_top_rows = 200;
// The tables of one statement hold their locks until its end.
constexpr std::size_t most_checks_together = 50;
constexpr std::int64_t most_locks_together = 200;
constexpr Duration patience_with_a_batch{250};

}  // namespace

pg::Sql top_list_sql(const TableSpec& spec, const TableShape& shape, const pg::Sql& from_maximum) {
  const Column& cursor = *shape.cursor;
  pg::Sql sql("ARRAY(SELECT pg_catalog.concat(xmin, ' ', ");
  sql << cursor.name << ") \"rowcall row\" FROM " << spec.name << " WHERE " << from_maximum << " ORDER BY "
      << cursor.name << " DESC LIMIT " << pg::number(most_top_rows) << ")";
  // `status` counts these rows.
  if (cursor.nullable && !spec.keeps_copy) {
    sql << "::text || (SELECT count(*) FROM (SELECT FROM " << spec.name << " WHERE " << cursor.name
        << " IS NULL LIMIT 10000) s)";
  }
  return sql;
}

TopDigest top_digest_of(std::string_view list, Stopwatch::time_point asked) {
  // Each row is in quotes. Those within a value only make the list count as incomplete sooner.
  return {std::hash<std::string_view>()(list), std::ranges::count(list, '"') / 2 < most_top_rows, asked};
}

bool has_cheap_top_check(const TableShape& shape) {
  return shape.cursor && shape.has_xmin && !shape.lacks_cursor_index && shape.lock_cost.tables == 1;
}

struct TopChecks::Check : std::enable_shared_from_this<Check> {
  bool serves(Stopwatch::time_point moment) const { return result && result->asked >= moment; }

  pg::Sql sql;
  pg::Access access = pg::Access::read;
  std::int64_t locks = 0;
  bool is_cheap = false;

  // The mutex guards the rest.
  std::optional<TopDigest> result;
  std::optional<Place> place;
  bool is_being_read = false;
  bool has_failed_with_others = false;
};

std::shared_ptr<TopChecks::Check> TopChecks::of(const TableSpec& spec, const TableShape& shape,
                                                const CursorValue& maximum) {
  auto check = std::make_shared<Check>();
  // Unlike the original, a copy has no spare room.
  const pg::Sql sql = top_list_sql(spec, shape, between_sql(*shape.cursor, Position::at(maximum, true), {}));
  check->sql = sql;
  check->access = access_for(spec);
  check->locks = shape.lock_cost.locks;
  check->is_cheap = has_cheap_top_check(shape);
  std::string key = check->sql.text() + (spec.allow_row_security ? "+" : "-") +
                    (check->is_cheap ? "+" : "-") + maximum.value_or("");
  key.shrink_to_fit();

  const std::lock_guard lock(mutex_);
  // Each new maximum leaves a check behind.
  if (by_statement_.size() > left_by_last_purge_ + left_by_last_purge_ / 8) {
    std::erase_if(by_statement_, [this](const auto& entry) {
      if (entry.second.use_count() > 1) return false;
      if (entry.second->place) expected_.erase(*entry.second->place);
      return true;
    });
    left_by_last_purge_ = by_statement_.size();
  }
  return by_statement_.try_emplace(std::move(key), std::move(check)).first->second;
}

void TopChecks::expect(Check& check, Stopwatch::time_point moment) {
  const std::lock_guard lock(mutex_);
  if (check.place) expected_.erase(*check.place);
  check.place = {moment, ++polls_};
  check.has_failed_with_others = false;
  expected_.emplace_hint(expected_.end(), *check.place, &check);
}

std::size_t TopChecks::count_expected() {
  const std::lock_guard lock(mutex_);
  return expected_.size();
}

// Polls come in about the same order each time, so the checks that follow this one are needed next.
std::vector<std::shared_ptr<TopChecks::Check>> TopChecks::batch_from(Check& first,
                                                                     Stopwatch::time_point moment) const {
  const auto may_join = [&](const Check& check) {
    return check.is_cheap && check.access == first.access && !check.is_being_read &&
           !check.has_failed_with_others && !check.serves(moment);
  };
  std::vector<std::shared_ptr<Check>> batch;
  if (!first.place || !may_join(first)) return batch;
  std::int64_t locks = 0;
  std::size_t looks_left = 8 * most_checks_together;
  for (auto next = expected_.find(*first.place);
       next != expected_.end() && next->first.first == first.place->first && looks_left > 0 &&
       batch.size() < most_checks_together && locks < most_locks_together;
       ++next, --looks_left) {
    if (!may_join(*next->second)) continue;
    batch.push_back(next->second->shared_from_this());
    locks += next->second->locks;
  }
  return batch;
}

std::optional<TopDigest> TopChecks::read_with_others(Check& check, Stopwatch::time_point moment,
                                                     pg::Connection& connection) {
  std::unique_lock lock(mutex_);
  // The other thread's connection may have gone silent.
  if (check.is_being_read)
    batch_ended_.wait_for(lock, patience_with_a_batch, [&] { return !check.is_being_read; });
  if (check.serves(moment)) return check.result;
  const std::vector<std::shared_ptr<Check>> batch = batch_from(check, moment);
  if (batch.size() < 2) return std::nullopt;
  for (const auto& each : batch) each->is_being_read = true;
  lock.unlock();

  const auto asked = Stopwatch::now();
  const auto end_batch = [&](const pg::Rows* lists) {
    lock.lock();
    for (int column = 0; const auto& each : batch) {
      each->is_being_read = false;
      each->has_failed_with_others = lists == nullptr;
      if (lists != nullptr) each->result = top_digest_of(lists->view(0, column++), asked);
    }
    batch_ended_.notify_all();
  };
  pg::Sql lists;
  for (const auto& each : batch) next_item(lists) << each->sql;
  try {
    const pg::Rows rows =
        pg::read_all(connection, {pg::Sql("SELECT ") << lists},
                     {check.access, pg::Sql(", pg_catalog.set_config('lock_timeout', '2', true)")})[0];
    end_batch(&rows);
    return check.result;
  } catch (const pg::Failure& failure) {
    // Each poll now makes its own check, and so finds out which table is locked or gone.
    end_batch(nullptr);
    if (failure.kind() == pg::Failure::Kind::unreachable || failure.kind() == pg::Failure::Kind::lost) throw;
    return std::nullopt;
  }
}

TopDigest TopChecks::read_alone(Check& check, pg::Connection& connection) {
  const auto asked = Stopwatch::now();
  const TopDigest digest =
      top_digest_of(pg::read(connection, pg::Sql("SELECT ") << check.sql, check.access).view(0, 0), asked);
  const std::lock_guard lock(mutex_);
  check.result = digest;
  return digest;
}

}  // namespace rowcall
