#include "agent/check/trial.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "agent/check/catalog.hpp"
#include "agent/pipeline/conditions.hpp"
#include "agent/pipeline/typed_key.hpp"
#include "core/text.hpp"
#include "cursor/catalog/present_tables.hpp"
#include "cursor/lookup/rows.hpp"

namespace rowcall {
namespace {

constexpr Duration optional_database_patience = std::chrono::seconds(3);

Json overlaid(const Json& row, const Json& differences) {
  Json::Object members;
  for (const auto& [name, value] : row.members()) {
    const Json* other = differences.find(name);
    members.emplace_back(name, other != nullptr ? *other : value);
  }
  for (const auto& member : differences.members()) {
    if (row.find(member.first) == nullptr) members.push_back(member);
  }
  return members;
}

// Only a known key tells which columns are read beside those that the job lists.
bool is_left_out(const std::string& column, const TableSpec& spec) {
  const auto lists = [&](const std::vector<pg::Identifier>& names) {
    return std::ranges::count(names, column, &pg::Identifier::name) > 0;
  };
  return !spec.columns.empty() && !spec.key.empty() && !lists(spec.columns) && !lists(spec.key) &&
         !(spec.cursor && spec.cursor->name() == column);
}

// Without the table's columns that the job does not read.
std::string as_read(const Json& row, const TableSpec& spec, const std::optional<TableShape>& shape) {
  Json::Object members = row.members();
  std::erase_if(members, [&](const Json::Member& member) {
    if (!shape) return spec.excludes(member.first) || is_left_out(member.first, spec);
    return find_column(shape->all_columns, member.first) != nullptr &&
           find_column(shape->columns, member.first) == nullptr;
  });
  return Json(std::move(members)).dump();
}

Origin origin_as_configured(const TableSpec& spec) {
  Origin origin{.table = spec.text(), .cursor = spec.cursor ? spec.cursor->name() : ""};
  for (const auto& column : spec.key) origin.key.push_back(column.name());
  return origin;
}

void note_strangers(const Json& row, const TableSpec& spec, const TableShape& shape, Trial& trial) {
  for (const auto& [name, value] : row.members()) {
    if (find_column(shape.all_columns, name) != nullptr) continue;
    const std::string nearest = did_you_mean(name, names_of(shape.all_columns));
    trial.notes.push_back(fmt::format("{} has no column \"{}\"{}{}", spec.name.text(), name,
                                      nearest.empty() ? "" : "; ", nearest));
  }
}

// An update that takes a row into the watched set is an insert, and one that takes it out a delete.
void apply_where(pg::Connection& connection, const TableSpec& spec, Json& row, const Json& old,
                 Trial& trial) {
  const bool passes = catalog::passes_where(connection, spec, row);
  const bool passed =
      trial.event.kind == EventKind::update ? catalog::passes_where(connection, spec, old) : passes;
  trial.is_watched = passes || passed;
  if (passes == passed) return;
  trial.event.by_filter = true;
  trial.event.kind = passes ? EventKind::insert : EventKind::remove;
  if (passed) row = old;
  trial.notes.emplace_back(passes ? "the row enters `where`, so this update is an insert"
                                  : "the row leaves `where`, so this update is a delete");
}

pg::Database impatient(pg::Database database) {
  database.timeout = std::min(database.timeout, optional_database_patience);
  return database;
}

void ask_timezone(const pg::Database& database, Trial& trial) {
  try {
    pg::Connection connection(impatient(database));
    trial.timezone = server_timezone(connection);
  } catch (const Error& failure) {
    trial.notes.push_back(fmt::format("going on without the server's time zone: {}", failure.reveal()));
  }
}

TableSpec table_to_try(pg::Connection& connection, const JobConfig& job, const TrialRequest& request) {
  const TableSpec& chosen = *request.table;
  if (!chosen.pattern) return chosen;
  std::vector<TableSpec> matches = present_tables(connection, job.tables);
  std::erase_if(matches, [&](const TableSpec& table) { return table.entry != chosen.entry; });
  if (matches.empty()) throw Error(fmt::format("no table matches {}", chosen.text()));
  const auto found = std::ranges::find_if(matches, [&](const TableSpec& table) {
    return request.row || newest_row(connection, table, describe_table(connection, table));
  });
  return found != matches.end() ? *found : matches[0];
}

// What a test without the database cannot know, as far as this job uses it.
void note_left_out(const JobConfig& job, const TableSpec& spec, Trial& trial) {
  if (!spec.where.empty()) trial.notes.emplace_back("`where` is SQL, so it is taken to pass");
  if (spec.key.empty()) trial.notes.emplace_back("the table's primary key is not known; `key` would name it");
  if (job.timezone.empty() && (job.schedule || job.due))
    trial.notes.emplace_back("the server's time zone is not known; `timezone` would name it");
}

void fill_from_table(const JobConfig& job, const pg::Database& database, const TrialRequest& request,
                     Trial& trial) {
  TableSpec spec = *request.table;
  pg::Connection connection(request.row ? impatient(database) : database);
  std::optional<TableShape> shape;
  try {
    if (request.is_offline) {
      note_left_out(job, spec, trial);
    } else {
      spec = table_to_try(connection, job, request);
      shape = describe_table(connection, spec);
    }
  } catch (const Error& failure) {
    if (!request.row) throw;
    trial.notes.push_back(
        fmt::format("going on without the table's key, time zone and `where`: {}", failure.reveal()));
  }

  Json row = request.row.value_or(Json());
  if (shape && request.key) {
    const FoundRow found = row_with_key(connection, spec, *shape, *request.key);
    row = Json::parse(found.row);
    trial.is_watched = found.passes_where;
  } else if (shape && !request.row) {
    const auto newest = newest_row(connection, spec, *shape);
    if (!newest) {
      throw Error(
          fmt::format("{} has no row{}", spec.name.text(), spec.where.empty() ? "" : " that passes `where`"),
          R"(make one up, as in --row '{"id": 1}')");
    }
    row = Json::parse(*newest);
    if (!shape->cursor && !shape->key.empty() && shape->key[0].kind != CursorKind::integer)
      trial.notes.emplace_back(
          "without a cursor the newest row is not known, so this is the one with the highest key");
  }
  const Json old = request.old ? overlaid(row, *request.old) : row;
  if (shape && request.kind != EventKind::import) {
    trial.timezone = shape->timezone;
    note_strangers(old, spec, *shape, trial);
    // A row from the table has been tested there, and may lack columns that `where` needs.
    const bool can_tell = request.row || (request.old && shape->columns.size() == shape->all_columns.size());
    if (!spec.where.empty() && can_tell) apply_where(connection, spec, row, old, trial);
  }

  Event& event = trial.event;
  event.origin = std::make_shared<Origin>(shape ? origin_of(spec, *shape) : origin_as_configured(spec));
  event.row = event.kind == EventKind::import && !shape ? row.dump() : as_read(row, spec, shape);
  if (event.kind == EventKind::update) event.old_row = as_read(old, spec, shape);
  if (event.kind != EventKind::import) event.entity = entity_for(job, *event.origin, event.row);
  if (event.kind != EventKind::import && spec.captures) {
    event.transaction =
        fmt::format(R"({{"id":1,"time":"{}","user":"example","actor":null}})", format_time(event.time));
  }
}

}  // namespace

Trial prepare_trial(const JobConfig& job, const TrialRequest& request) {
  Trial trial{.timezone = job.timezone};
  Event& event = trial.event;
  event.id.number = 1;
  event.kind = request.kind;
  event.time = event.due = now();
  if (request.table && job.database) {
    fill_from_table(job, *job.database, request, trial);
    return trial;
  }
  const Json row = request.row.value_or(Json(Json::Object()));
  event.source = request.kind == EventKind::schedule ? EventSource::schedule
                 : job.webhook_token                 ? EventSource::webhook
                                                     : EventSource::manual;
  event.origin = std::make_shared<Origin>();
  event.row = row.dump();
  event.entity = entity_for(job, *event.origin, event.row);
  if (!request.is_offline && job.database && job.timezone.empty() && (job.schedule || job.due))
    ask_timezone(*job.database, trial);
  return trial;
}

}  // namespace rowcall
