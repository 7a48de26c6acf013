#include "agent/delivery/column_watch.hpp"

#include <algorithm>
#include <utility>

#include "core/rest.hpp"

namespace rowcall {
namespace {

std::string memory_key(const std::string& table) {
  return "rowcall: columns of " + table;
}

// No trigger fires for the values that a migration gives a column.
Json how_made(const TableShape& shape) {
  std::string columns;
  for (const Column& column : shape.columns)
    columns += std::to_string(column.number) + ' ' + type_of(column) + '\n';
  return Json::Array{columns, shape.columns_version, std::to_string(shape.files)};
}

// A rewrite that leaves the columns alone, such as VACUUM FULL, changes no value.
bool has_new_values(const Json& made_before, const Json& made_now) {
  const auto differs = [&](std::size_t at) { return made_before.items().at(at) != made_now.items().at(at); };
  return differs(0) || (differs(1) && differs(2));
}

}  // namespace

std::vector<std::string> ColumnWatch::polled_tables() const {
  const JobConfig& job = *job_.config;
  // Only a poll knows a pattern's tables.
  const auto saved = has_patterns(job.tables) ? job_.agent_store.find_job(job.name) : job_.saved;
  std::vector<std::string> names;
  if (!saved) return names;
  for (const auto& [name, table] : saved->tables) {
    if (!table.removed && find_table(job.tables, name)) names.push_back(name);
  }
  return names;
}

void ColumnWatch::look() {
  using namespace std::chrono_literals;
  const auto began = Stopwatch::now();
  // A new table's target is looked at before it gets a row.
  const int listings = job_.listings;
  if (!next_look_ || (std::exchange(listings_, listings) == listings && began < *next_look_)) return;
  const JobConfig& job = *job_.config;
  const std::vector<std::string> tables = polled_tables();
  std::optional<HeldColumns> held;
  try {
    held = sink_.sink->held_columns(tables);
    if (!held && job.tables.front().keeps_copy) return next_look_.reset();
    for (const std::string& name : tables)
      compare(*find_table(job.tables, name), held.value_or(HeldColumns()));
  } catch (const state::Superseded&) {
    throw;
  } catch (const Error& error) {
    // The polls and the tries tell of a database that is away.
    log::write(log::Level::debug, {job.name, sink_.name},
               std::string("cannot look for new columns: ") + error.what());
  }
  next_look_ = Rest{50, std::clamp<Duration>(job.interval, 2s, 1min), 5min}.after_turn_since(began);
}

// A table's new name may lead to a new target, which has none of its rows.
Json ColumnWatch::recall(const std::string& table) {
  if (const auto saved = store_.recall({memory_key(table)})[0]) return Json::parse(*saved);
  for (const std::string& former : job_.store->former_names_of(table)) {
    const auto saved = store_.recall({memory_key(former)})[0];
    if (!saved) continue;
    store_.remember({{memory_key(table), saved}, {memory_key(former), std::nullopt}});
    seen_.erase(former);
    return Json::parse(*saved);
  }
  return Json::Object();
}

void ColumnWatch::compare(const TableSpec& table, const HeldColumns& held) {
  const std::string name = table.name.text();
  if (!seen_.contains(name)) seen_[name] = recall(name);
  const Json& before = seen_[name];
  const Json* held_before = before.find("held");
  Json::Object present;
  std::vector<std::string> gained;
  if (const auto columns = held.find(name); columns != held.end()) {
    present.emplace_back("held", Json::Object(columns->second.begin(), columns->second.end()));
    for (const auto& [column, identity] : columns->second) {
      const Json* earlier = held_before != nullptr ? held_before->find(column) : nullptr;
      if (held_before != nullptr && (earlier == nullptr || earlier->text() != identity))
        gained.push_back(column);
    }
  } else if (held_before != nullptr) {
    present.emplace_back("held", *held_before);
  }

  bool needs_refill = false;
  if (!gained.empty() || !table.keeps_copy) {
    const TableShape shape = describe_table(*DatabaseAccess::Loan(*job_.database, name), table);
    const std::vector<std::string> read = names_of(shape.columns);
    needs_refill = std::ranges::find_first_of(gained, read) != gained.end();
    if (!table.keeps_copy) {
      present.emplace_back("read", Json::Array{table.where, Json::Array(read.begin(), read.end())});
      const Json* read_before = before.find("read");
      needs_refill |= read_before != nullptr && *read_before != present.back().second;
    }
    if (table.captures) {
      present.emplace_back("made", how_made(shape));
      const Json* made_before = before.find("made");
      needs_refill |= made_before != nullptr && has_new_values(*made_before, present.back().second);
    }
    needs_refill &= !shape.key.empty();
  }
  const Json saved(std::move(present));
  if (saved == before) return;
  // A crash between these two only repeats the refill.
  if (needs_refill) {
    job_.store->append({.refills = {.sink = job_.saved.sinks.at(sink_.name).id, .added = {{name}}}});
    log::write(log::Level::info, {job_.config->name, sink_.name},
               "it gets the rows of " + name + " again, since " +
                   (gained.empty() ? "the job reads other columns or rows of it" : "it has a new column"));
  }
  store_.remember({{memory_key(name), saved.dump()}});
  seen_[name] = saved;
}

}  // namespace rowcall
