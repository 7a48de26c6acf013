#include "agent/state/sql/backend.hpp"

namespace rowcall::state {

namespace {

std::string first_namesake(Engine& state, const std::string& job, const std::string& ending) {
  for (auto rows = state.query("SELECT t.name FROM tables t JOIN jobs j ON j.id = t.job WHERE j.name = ? AND "
                               "t.progress IS NOT NULL ORDER BY t.removed_at IS NOT NULL, t.id",
                               job);
       rows.next();) {
    if (rows.view(0).ends_with(ending)) return rows.text(0);
  }
  return {};
}

}  // namespace

Recall Store::recall() {
  return [engine = engine_](const std::string& job, const std::string& table) {
    TableMemory memory;
    if (!table.empty()) {
      const std::string name =
          table.starts_with("*.") ? first_namesake(*engine, job, table.substr(1)) : table;
      auto row = engine->query(
          "SELECT t.progress FROM jobs j CROSS JOIN tables t WHERE j.name = ?1 AND t.progress IS NOT NULL "
          "AND t.id = coalesce((SELECT id FROM tables WHERE job = j.id AND name = ?2), "
          "(SELECT source FROM former_tables WHERE job = j.id AND name = ?2))",
          job, name);
      return row.next() ? memory_in(row.text(0)) : memory;
    }
    // A job may have thousands of tables, of which few have had a rename.
    for (auto rows = engine->query("SELECT t.progress FROM tables t JOIN jobs j ON j.id = t.job "
                                   "WHERE j.name = ? AND t.progress LIKE ?",
                                   job, mark_of_former_names);
         rows.next();) {
      const TableMemory saved = memory_in(rows.text(0));
      memory.columns.inherit(saved.columns.former);
      memory.columns.inherit(saved.unfollowed_renames);
    }
    return memory;
  };
}

Recall Store::recall(const Config& config) {
  struct Opened {
    std::once_flag once;
    std::unique_ptr<Store> store;
  };
  const Config location{.file = config.file, .state = config.state, .state_schema = config.state_schema};
  std::set<std::string> excluding;
  for (const auto& job : config.jobs) {
    if (!job->tables.empty() && !job->tables.front().excluded_columns.empty()) excluding.insert(job->name);
  }
  return [location, excluding, opened = std::make_shared<Opened>()](const std::string& job,
                                                                    const std::string& table) {
    try {
      std::call_once(opened->once, [&] {
        if (opens_unchanged(location)) opened->store = open(location);
      });
      return opened->store ? opened->store->recall()(job, table) : TableMemory();
    } catch (const Error&) {
      // Without its state, a command that only looks may miss a column that has gone, but must let none out.
      if (excluding.contains(job)) throw;
      return TableMemory();
    }
  };
}

}  // namespace rowcall::state
