#include "agent/commands/run_table.hpp"

#include <fmt/core.h>

#include <cstddef>
#include <string>

#include "agent/commands/text_table.hpp"
#include "core/settings/units.hpp"

namespace rowcall {
namespace {

// Of an event that no poll has found, the source says more than the kind.
std::string event_of(const state::RunReport& run) {
  if (!run.cause) return {};
  const auto [kind, source] = *run.cause;
  return std::string(source == EventSource::records ? name_of(kind) : name_of(source));
}

}  // namespace

void print_runs(const std::vector<state::RunReport>& runs, bool with_tables) {
  std::vector<std::vector<std::string>> rows{{"ID", "JOB", "SINK", "STATUS", "TRIES", "TABLE", "KEY", "EVENT",
                                              "WHEN", "DURATION", "NEXT TRY", "ERROR"}};
  constexpr std::ptrdiff_t table_column = 5;
  for (const auto& run : runs) {
    rows.push_back(
        {run.id, run.job, run.sink, run.overtaken ? "failed, overtaken" : run.status,
         std::to_string(run.tries), run.table, run.key.text(), event_of(run), relative_time(run.time),
         run.duration ? format_duration(*run.duration) : "",
         run.next_try ? fmt::format("{} ({})", format_time(*run.next_try), relative_time(*run.next_try)) : "",
         run.error});
  }
  if (!with_tables) {
    for (auto& row : rows) row.erase(row.begin() + table_column);
  }
  print_table(rows);
}

}  // namespace rowcall
