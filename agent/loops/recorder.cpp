#include "agent/loops/recorder.hpp"

#include <algorithm>

#include "agent/loops/earlier_versions.hpp"
#include "agent/loops/row_digest.hpp"

namespace rowcall::loops {
namespace {

using pg::Sql;

constexpr int most_further_leads = 1000;

// A touched table that a job watches.
struct Target {
  GuardedTable* guarded;
  std::shared_ptr<const GuardedTable::View> view;
  Touch touch;
  std::int64_t xid;
};

// The writing and the polling role reach a database under different names, so the servers are asked.
std::vector<Target> targets_of(const TouchCounter& counter, pg::Transaction& transaction,
                               GuardedTables& guarded_tables, state::Store& store) {
  std::vector<Target> targets;
  const std::vector<Touch> touches = counter.touches();
  if (touches.empty()) return targets;
  const auto here = transaction.query(
      Sql("SELECT pg_catalog.current_database(), extract(epoch FROM pg_catalog.pg_postmaster_start_time()), "
          "pg_catalog.pg_current_xact_id()"));
  const auto is_this_server = [&](const GuardedTable::View& view) {
    return view.standby ? view.system == transaction.query(Sql(system_sql)).view(0, 0)
                        : view.started == here.view(0, 1);
  };
  for (const Touch& touch : touches) {
    for (GuardedTable* guarded : guarded_tables.named_like(touch.table, store)) {
      auto view = guarded->view();
      if (view && (view->shape.has_xmin || guarded->spec().captures) && view->shape.oid == touch.oid &&
          view->shape.database == here.view(0, 0) && is_this_server(*view)) {
        targets.push_back({guarded, std::move(view), touch, here.integer(0, 2)});
      }
    }
  }
  return targets;
}

// Nothing unless the event is a change to a row with a key.
std::optional<state::CauseRow> row_of(const Event& cause, const Json& row) {
  if (cause.source != EventSource::records || cause.kind == EventKind::import) return std::nullopt;
  Json::Object key;
  for (const std::string& column : cause.origin->key) {
    if (const Json* value = row.find(column)) key.emplace_back(column, *value);
  }
  if (key.empty()) return std::nullopt;
  return state::CauseRow{entity_of(row, cause.origin->key), Json(std::move(key)).dump(), digest_of(cause.row),
                         cause.id.epoch};
}

// Saves all there is to know about one transaction.
class Record {
 public:
  Record(state::Store& store, const std::string& job, const Event& cause)
      : store_(store), job_(job), cause_(cause) {}

  void add(pg::Transaction& transaction, const Target& target) {
    const GuardedTable& guarded = *target.guarded;
    state::OwnWrite write{target.xid, target.view->era, cause_.chain};
    write.chain.push_back(job_);
    // A trigger's log names the transaction of every change, so nothing has to be known of the rows.
    if (guarded.spec().captures) return record_.tables.push_back({guarded.id(), std::move(write)});
    const std::vector<Column>& key = target.view->shape.key;
    Leads leads{keys_mentioned_in(row_, key), [&] { return latest_causes(guarded); }};
    if (cause_row_ && is_source_of_cause(guarded)) leads.likely.push_back(Json::parse(cause_row_->key_json));
    auto found = find_earlier_versions({transaction, target.xid, target.touch}, guarded, *target.view, leads);
    write.complete = found.complete;
    record_.tables.push_back({guarded.id(), std::move(write), std::move(found.rows)});
  }

  void save(const GuardedTables& guarded_tables) {
    const auto source = cause_row_ ? guarded_tables.id_of(job_, cause_.origin->table, store_) : std::nullopt;
    if (cause_row_ && source) record_.causes.emplace_back(*source, *cause_row_);
    store_.own_writes().save(record_);
  }

  void take_back() { store_.own_writes().withdraw(record_); }

 private:
  bool is_source_of_cause(const GuardedTable& guarded) const {
    return guarded.job() == job_ && guarded.spec().name.text() == cause_.origin->table;
  }

  // A row that is going round in a loop has lately been the cause of a write.
  Json::Array latest_causes(const GuardedTable& guarded) const {
    Json::Array keys;
    for (const auto& key : store_.own_writes().latest_causes(guarded.id(), most_further_leads))
      keys.push_back(Json::parse(key));
    return keys;
  }

  state::Store& store_;
  const std::string& job_;
  const Event& cause_;
  Json row_ = Json::parse(cause_.row);
  std::optional<state::CauseRow> cause_row_ = row_of(cause_, row_);
  state::WriteRecord record_;
};

}  // namespace

void Recorder::commit(pg::Transaction& transaction, const Event& cause, const Write& write) {
  if (!guarded_tables_) {
    write();
    return transaction.commit();
  }
  const TouchCounter counter(transaction, guarded_tables_->names());
  write();
  if (targets_of(counter, transaction, *guarded_tables_, store_).empty()) {
    has_written_ = true;
    return transaction.commit();
  }
  has_touched_ = true;
  // A deferred trigger would otherwise change rows after they were counted.
  transaction.query(Sql("SET CONSTRAINTS ALL IMMEDIATE"));
  Record record(store_, job_, cause);
  for (const Target& target : targets_of(counter, transaction, *guarded_tables_, store_))
    record.add(transaction, target);
  // A poll may meet the rows the moment they are committed.
  record.save(*guarded_tables_);
  try {
    transaction.commit();
  } catch (const pg::Failure&) {
    // A server that has crashed may give this id to someone else.
    record.take_back();
    throw;
  }
}

bool Recorder::commit_together(pg::Transaction& transaction, const Write& write) {
  std::optional<TouchCounter> counter;
  if (guarded_tables_) counter.emplace(transaction, guarded_tables_->names());
  write();
  if (counter && !targets_of(*counter, transaction, *guarded_tables_, store_).empty()) {
    has_touched_ = true;
    return false;
  }
  transaction.commit();
  return true;
}

}  // namespace rowcall::loops
