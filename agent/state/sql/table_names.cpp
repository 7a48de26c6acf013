#include "agent/state/sql/table_names.hpp"

namespace rowcall::state {

void rename_table(Engine& state, std::int64_t table, const std::string& name) {
  state.execute(
      "INSERT INTO former_tables SELECT job, name, id FROM tables WHERE id = ?1 ON CONFLICT (job, name) DO "
      "UPDATE SET source = ?1",
      table);
  state.execute("UPDATE tables SET name = ?, removed_at = NULL WHERE id = ?", name, table);
}

std::optional<SavedTable> table_named(Engine& state, std::int64_t job, std::string_view name) {
  const std::string text(name);
  auto row = state.query(
      "SELECT id, name, removed_at FROM tables WHERE id = coalesce((SELECT id FROM tables WHERE job = ?1 AND "
      "name = ?2), "
      "(SELECT source FROM former_tables WHERE job = ?1 AND name = ?2))",
      job, text);
  if (!row.next()) return std::nullopt;
  return SavedTable{row.integer(0), row.text(1), !row.is_null(2)};
}

std::optional<SavedTable> JobStore::table_named(const std::string& name) {
  return state::table_named(state_, job_, name);
}

std::vector<std::string> JobStore::former_names_of(const std::string& table) {
  std::vector<std::string> names;
  for (auto rows = state_.query("SELECT f.name FROM former_tables f JOIN tables t ON t.id = f.source WHERE "
                                "f.job = ? AND t.name = ?",
                                job_, table);
       rows.next();)
    names.push_back(rows.text(0));
  return names;
}

}  // namespace rowcall::state
