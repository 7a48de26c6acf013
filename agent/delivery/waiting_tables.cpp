#include "agent/delivery/waiting_tables.hpp"

#include <algorithm>

namespace rowcall {
namespace {

constexpr Duration first_wait_of_table{250};
constexpr Duration longest_wait_of_table = std::chrono::minutes(1);
constexpr Duration wait_of_the_others = std::chrono::hours(1);

}  // namespace

Time WaitingTables::put_off(const state::Run& run, const Reason& why, Time time) {
  Waiting& table = tables_.try_emplace(run.event.origin->table, Waiting{run.position}).first->second;
  // The store tells a run that is put off from a retry by its having no tries, so only those can be woken.
  if (run.position != table.tried)
    return time + (run.tries == 0 ? wait_of_the_others : longest_wait_of_table);
  table.pause = std::clamp(2 * table.pause, first_wait_of_table, longest_wait_of_table);
  table.why = why;
  return time + table.pause;
}

bool WaitingTables::note_end(const state::Run& run, bool was_delivered) {
  const auto table = tables_.find(run.event.origin->table);
  if (table == tables_.end() || (!was_delivered && run.position != table->second.tried)) return false;
  tables_.erase(table);
  return true;
}

}  // namespace rowcall
