#include "agent/pipeline/event_columns.hpp"

namespace rowcall {
namespace {

bool lacks_a_named_column(const Event& event, const TableSpec& table) {
  return event.fault.empty() && event.row.starts_with('{') &&
         std::ranges::any_of(table.named_columns, [&](const NamedColumn& named) {
           return !Json::parse_member(event.row, named.name);
         });
}

}  // namespace

void follow_renames(Event& event, const ColumnHistory& history) {
  // After a merge, the old row may be from before a rename that the new one is after.
  if (const Naming* naming = history.renaming_for(event.old_row)) naming->rename_in(event.old_row);
  const Naming* naming = history.renaming_for(event.row);
  if (naming == nullptr) return;
  naming->rename_in(event.row);
  naming->rename_in(event.exact);
  Origin origin = *event.origin;
  const auto follow = [&](std::string& name) {
    if (!naming->name_now(name).empty()) name = std::string(naming->name_now(name));
  };
  std::ranges::for_each(origin.key, follow);
  follow(origin.cursor);
  if (origin != *event.origin) event.origin = std::make_shared<const Origin>(std::move(origin));
}

void EventColumns::note(const std::string& table, std::shared_ptr<const ColumnHistory> history) {
  const std::lock_guard lock(mutex_);
  tables_[table] = {std::move(history), true};
}

EventColumns::Known EventColumns::known(const JobConfig& job, const std::string& table) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = tables_.find(table); found != tables_.end()) return found->second;
  }
  const auto& recall = job.tables.front().recall;
  const auto saved = std::make_shared<const ColumnHistory>(recall && !table.empty() ? recall(table).columns
                                                                                    : ColumnHistory());
  const std::lock_guard lock(mutex_);
  return tables_.try_emplace(table, Known{saved}).first->second;
}

bool EventColumns::has_no_work(const std::string& table, const JobConfig& job) {
  const std::lock_guard lock(mutex_);
  const auto found = tables_.find(table);
  return found != tables_.end() && found->second.is_present && job.tables.front().excluded_columns.empty() &&
         std::ranges::all_of(found->second.history->former.now, &std::string::empty);
}

std::map<std::string, std::string> EventColumns::lost_names(const JobConfig& job, const std::string& table) {
  std::map<std::string, std::string> lost;
  if (job.tables.empty()) return lost;
  const std::shared_ptr<const ColumnHistory> history = known(job, table).history;
  for (const std::string& name : history->former.then) {
    if (history->is_gone(name)) lost[name] = history->former.name_now(name);
  }
  return lost;
}

std::vector<std::string> EventColumns::update(Event& event, const JobConfig& job, DatabaseAccess* database) {
  if (job.tables.empty() || event.kind == EventKind::import || event.kind == EventKind::schedule) return {};
  const std::shared_ptr<const Origin> origin = event.origin;
  const std::string& name = origin->table;
  Known columns = known(job, name);
  follow_renames(event, *columns.history);
  const bool was_read = event.source == EventSource::records || event.source == EventSource::replay;
  if (!columns.is_present && was_read && event.time <= since_) {
    if (const auto table = find_table(job.tables, name); table && lacks_a_named_column(event, *table)) {
      try {
        const DatabaseAccess::Loan connection(*database, name);
        columns.history = describe_table(*connection, *table).history;
        follow_renames(event, *columns.history);
      } catch (const MissingTable&) {
        // No later name will ever be known.
      }
      note(name, columns.history);
    }
  }
  return columns.history->with_later_names(job.tables.front().excluded_columns);
}

}  // namespace rowcall
