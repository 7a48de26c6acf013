#include <mutex>
#include <set>

#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/progress_text.hpp"

namespace rowcall::state {
namespace {

class StoreRecall final : public Recall {
 public:
  explicit StoreRecall(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

  TableMemory table(const std::string& job, const std::string& table) override {
    auto row = engine_->query("SELECT " PROGRESS_COLUMNS
                              " FROM jobs j CROSS JOIN tables t WHERE j.name = ?1 AND t.progress IS NOT NULL "
                              "AND t.id = coalesce((SELECT id FROM tables WHERE job = j.id AND name = ?2), "
                              "(SELECT source FROM former_tables WHERE job = j.id AND name = ?2))",
                              job, table);
    return row.next() ? memory_in(progress_in(row, 0)) : TableMemory();
  }

  ColumnHistory namesake(const std::string& job, const std::string& name) override {
    std::string first;
    for (auto rows =
             engine_->query("SELECT t.name FROM tables t JOIN jobs j ON j.id = t.job WHERE j.name = ? AND "
                            "t.progress IS NOT NULL ORDER BY t.removed_at IS NOT NULL, t.id",
                            job);
         first.empty() && rows.next();) {
      if (rows.view(0).ends_with('.' + name)) first = rows.text(0);
    }
    return table(job, first).columns;
  }

  JobMemory all(const std::string& job) override {
    ColumnHistory renames;
    JobMemory found;
    for (auto rows = engine_->query("SELECT " PROGRESS_COLUMNS
                                    ", CASE WHEN t.removed_at IS NULL THEN 1 ELSE 0 END FROM tables t "
                                    "JOIN jobs j ON j.id = t.job WHERE j.name = ? AND t.progress IS NOT NULL",
                                    job);
         rows.next();) {
      const TableMemory saved = memory_in(progress_in(rows, 0));
      renames.inherit(saved.columns.former);
      renames.inherit(saved.unfollowed_renames);
      if (rows.integer(2) == 0) continue;
      for (const auto& [oid, swept_below] : saved.partitions) found.partitions[oid] = swept_below;
      const NumberedColumns& seen = saved.columns.last_seen;
      found.columns.insert(seen.names.begin(), seen.names.end());
      if (seen.lacked) found.columns.insert(seen.lacked->begin(), seen.lacked->end());
    }
    found.former = std::move(renames.former);
    return found;
  }

 private:
  const std::shared_ptr<Engine> engine_;
};

class CommandRecall final : public Recall {
 public:
  explicit CommandRecall(const Config& config)
      : location_{.file = config.file, .state = config.state, .state_schema = config.state_schema} {
    for (const auto& job : config.jobs) {
      if (!job->tables.empty() && !job->tables.front().excluded_columns.empty()) excluding_.insert(job->name);
    }
  }

  TableMemory table(const std::string& job, const std::string& table) override {
    return ask(&Recall::table, job, table);
  }
  ColumnHistory namesake(const std::string& job, const std::string& name) override {
    return ask(&Recall::namesake, job, name);
  }
  JobMemory all(const std::string& job) override { return ask(&Recall::all, job); }

 private:
  template <typename Answer, typename... More>
  Answer ask(Answer (Recall::*question)(const std::string&, const More&...), const std::string& job,
             const More&... more) try {
    std::call_once(opening_, [&] {
      if (Store::opens_unchanged(location_)) store_ = Store::open(location_);
    });
    return store_ ? (*store_->recall().*question)(job, more...) : Answer();
  } catch (const Error&) {
    // Without its state, a command that only looks may miss a column that has gone, but must let none out.
    if (excluding_.contains(job)) throw;
    return {};
  }

  const Config location_;
  std::set<std::string> excluding_;
  std::once_flag opening_;
  std::unique_ptr<Store> store_;
};

}  // namespace

std::unique_ptr<Recall> Store::recall() {
  return std::make_unique<StoreRecall>(engine_);
}

std::unique_ptr<Recall> Store::recall(const Config& config) {
  return std::make_unique<CommandRecall>(config);
}

}  // namespace rowcall::state
