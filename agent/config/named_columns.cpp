#include "agent/config/named_columns.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "agent/config/tables.hpp"

namespace rowcall {
namespace {

class NamedColumns {
 public:
  void add(const std::string& name, std::string_view key, const Place& place, const std::string& owner = {}) {
    if (std::ranges::count(all, name, &NamedColumn::name) == 0)
      all.push_back({name, fmt::format("`{}`{} at {}:{}", key, owner, place.file, place.line)});
  }
  void add(const std::vector<NameUse>& uses, const std::string& owner = {}) {
    for (const NameUse& use : uses) {
      if (use.kind == NameUse::Kind::column) add(use.name, use.key, use.place, owner);
    }
  }

  std::vector<NamedColumn> all;
};

}  // namespace

void tell_tables_of_columns(JobConfig& job, const Config& config) {
  NamedColumns shared;
  const auto add_all = [&](std::string_view key, const std::vector<std::string>& names) {
    for (const std::string& name : names) shared.add(name, key, job.written.place_of(key));
  };
  add_all("changed", job.changed);
  if (job.ignore) add_all("ignore", *job.ignore);
  add_all("entity", job.entity);
  if (job.due) add_all("due", job.due->columns());
  shared.add(job.names);
  for (const auto& sink : job.sinks) shared.add(sink->names, fmt::format(" of sink \"{}\"", sink->name));

  for (TableSpec& table : job.tables) {
    NamedColumns own = shared;
    const auto add = [&](std::string_view key, const pg::Identifier& column) {
      own.add(column.name(), key, place_of_table_key(job, table, key));
    };
    if (table.cursor) add("cursor", *table.cursor);
    for (const pg::Identifier& column : table.key) add("key", column);
    for (const pg::Identifier& column : table.columns) add("columns", column);
    table.named_columns = std::move(own.all);
    table.recall = [recall = config.recall, name = job.name](const std::string& of) {
      return *recall ? (*recall)(name, of) : TableMemory();
    };
  }
}

}  // namespace rowcall
