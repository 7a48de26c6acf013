#include "agent/config/named_columns.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "agent/config/tables.hpp"

namespace rowcall {
namespace {

class NamedColumns {
 public:
  void add(const std::string& name, bool is_needed, std::string_view key, const Place& place,
           const std::string& owner = {}) {
    const NamedColumn named{name, fmt::format("`{}`{} at {}:{}", key, owner, place.file, place.line),
                            is_needed};
    const auto known = std::ranges::find(all, name, &NamedColumn::name);
    if (known == all.end()) return all.push_back(named);
    if (is_needed && !known->is_needed) *known = named;
  }
  void add(const JobConfig& job, const std::vector<NameUse>& uses, const std::string& owner = {}) {
    for (const NameUse& use : uses) {
      if (use.kind == NameUse::Kind::bare) continue;
      // What is posted to a webhook may have any members.
      add(use.name, use.kind == NameUse::Kind::column && !job.webhook_token && !is_import_field(job, use),
          use.key, use.place, owner);
    }
  }

  std::vector<NamedColumn> all;
};

std::shared_ptr<const OtherTables> other_tables_of(const JobConfig& job, const Config& config) {
  struct Kept {
    std::mutex mutex;
    std::shared_ptr<const JobMemory> all;
  };
  const auto kept = std::make_shared<Kept>();
  const auto recall = config.recall;
  const auto all = [=, name = job.name, is_listed = has_patterns(job.tables)] {
    const std::lock_guard lock(kept->mutex);
    if (!kept->all || !is_listed) kept->all = std::make_shared<JobMemory>((*recall)->all(name));
    return kept->all;
  };
  const auto forget = [kept] {
    const std::lock_guard lock(kept->mutex);
    kept->all.reset();
  };
  return std::make_shared<OtherTables>(
      OtherTables{has_patterns(job.tables),
                  [=, name = job.name](const std::string& table) { return (*recall)->namesake(name, table); },
                  all, forget});
}

}  // namespace

bool is_import_field(const JobConfig& job, const NameUse& use) {
  constexpr std::array<std::string_view, 4> fields{"count", "matched", "first_cursor", "last_cursor"};
  const Place& when = job.written.place_of("when");
  const bool is_in_when = job.when && use.place.file == when.file && use.place.line == when.line;
  return job.import_threshold && !is_in_when && std::ranges::count(fields, use.name) > 0;
}

void tell_tables_of_columns(JobConfig& job, const Config& config) {
  NamedColumns shared;
  // A column is put in `ignore` before it is added, so that it can be filled in silence.
  const auto add_all = [&](std::string_view key, const std::vector<std::string>& names) {
    for (const std::string& name : names) shared.add(name, key != "ignore", key, job.written.place_of(key));
  };
  add_all("changed", job.changed);
  if (job.ignore) add_all("ignore", *job.ignore);
  add_all("entity", job.entity);
  if (job.due) add_all("due", job.due->columns());
  shared.add(job, job.names);
  for (const auto& sink : job.sinks) shared.add(job, sink->names, fmt::format(" of sink \"{}\"", sink->name));

  const std::shared_ptr<const OtherTables> others =
      job.tables.empty() ? nullptr : other_tables_of(job, config);
  for (TableSpec& table : job.tables) {
    NamedColumns own = shared;
    // No table is ever read without these.
    const auto add = [&](std::string_view key, const pg::Identifier& column) {
      own.add(column.name(), false, key, place_of_table_key(job, table, key));
    };
    if (table.cursor) add("cursor", *table.cursor);
    for (const pg::Identifier& column : table.key) add("key", column);
    for (const pg::Identifier& column : table.columns) add("columns", column);
    table.named_columns = std::move(own.all);
    table.recall = [recall = config.recall, name = job.name](const std::string& of) {
      return (*recall)->table(name, of);
    };
    table.others = others;
  }
}

}  // namespace rowcall
