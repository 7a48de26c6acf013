#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "agent/check/checks.hpp"
#include "agent/config/named_columns.hpp"
#include "core/pg/name_hints.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

using Names = std::vector<std::string>;

bool holds(const Names& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// The columns of one table, or of several taken together.
struct Columns {
  std::string tables;
  Names all;
  Names read;
  Names former;

  void add(const TableSpec& spec, const TableShape& shape) {
    tables += (tables.empty() ? "" : " or ") + spec.name.text();
    for (const auto& column : shape.all_columns) all.push_back(column.name.name());
    former.insert(former.end(), shape.history->former.then.begin(), shape.history->former.then.end());
    for (const auto& column : shape.columns) read.push_back(column.name.name());
  }
};

void require_columns(const JobConfig& job, std::string_view key, const Names& names, const Columns& columns,
                     Findings& findings) {
  for (const auto& name : names) {
    if (holds(columns.all, name)) continue;
    findings.error(job, job.written.place_of(key),
                   fmt::format("{}: \"{}\" is no column of {}", key, name, columns.tables),
                   pg::did_you_mean_column(name, columns.all));
  }
}

// A column may be excluded before a migration adds it, but a misspelling lets out the one that was meant.
void check_excluded_columns(const JobConfig& job, const Columns& columns, Findings& findings) {
  for (const std::string& name : job.tables.front().excluded_columns) {
    if (holds(columns.all, name) || holds(columns.former, name)) continue;
    const Place& place = job.written.place_of("exclude_columns");
    const std::string message =
        fmt::format("exclude_columns: \"{}\" is no column of {}", name, columns.tables);
    if (nearest_name(name, columns.read)) {
      findings.error(job, place, message, pg::did_you_mean_column(name, columns.read));
    } else {
      findings.warn(job, place, message, "it is kept out if such a column is added");
    }
  }
}

void check_due_type(const JobConfig& job, const DueRule& due, const TableShape& shape, Findings& findings) {
  for (const auto& column : shape.all_columns) {
    const std::string& name = column.name.name();
    const std::string& type = column.type.name.name();
    const auto require_type = [&](const Names& types, std::string hint) {
      // Text will do if it holds ISO 8601.
      if (holds(types, type) || holds({"text", "varchar"}, type)) return;
      findings.error(job, job.written.place_of("due"),
                     fmt::format("due: column \"{}\" is of type {}", name, type), std::move(hint));
    };
    if (name == due.column)
      require_type({"date", "timestamp", "timestamptz"}, "name a date or timestamp column");
    if (name == due.at_column) {
      require_type({"time", "timetz", "timestamp", "timestamptz", "interval", "bpchar"},
                   "for at_column, name a time or timestamp column");
    }
  }
}

// JSONata quotes a name with backticks, and takes what is in double quotes for text.
std::string did_you_mean_in_expression(const std::string& name, const Names& known) {
  const auto nearest = nearest_name(name, known);
  if (!nearest) return {};
  const std::string& column = known[*nearest];
  const char quote = pg::Identifier::from_catalog(column).text() == column ? '"' : '`';
  return fmt::format("did you mean {0}{1}{0}?", quote, log::printable(column));
}

void check_bare_name(const JobConfig& job, const NameUse& use, const Columns& columns, Findings& findings) {
  const auto warn = [&](const std::string& what, std::string hint) {
    findings.warn(job, use.place, fmt::format("\"{}\" {}", use.name, what), std::move(hint));
  };
  if (holds({"data", "config", "trigger"}, use.name)) {
    if (!holds(columns.read, use.name)) return;
    warn("is that part of the event here, and not the column of the same name",
         fmt::format("for the column, write $TriggerData.{}", use.name));
  } else if (!holds(columns.all, use.name)) {
    const std::string nearest = did_you_mean_in_expression(use.name, columns.all);
    warn(fmt::format("is no column of {}, so it has no value", columns.tables),
         nearest.empty() ? fmt::format("if it is meant as text, write '{}'", use.name) : nearest);
  } else if (job.tables.front().excludes(use.name)) {
    warn("is in exclude_columns, so it has no value", "take it out of exclude_columns, or do without it");
  } else if (!holds(columns.read, use.name)) {
    warn("is not among columns, so it has no value", "add it to columns");
  }
}

}  // namespace

void check_column_names(const JobConfig& job, const std::vector<TableSpec>& tables,
                        const std::vector<TableShape>& shapes, Findings& findings) {
  Columns together;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    together.add(tables[i], shapes[i]);
    Columns own;
    own.add(tables[i], shapes[i]);
    require_columns(job, "entity", job.entity, own, findings);
    if (!job.due) continue;
    require_columns(job, "due", job.due->columns(), own, findings);
    check_due_type(job, *job.due, shapes[i], findings);
  }
  require_columns(job, "changed", job.changed, together, findings);
  require_columns(job, "ignore", job.ignore.value_or(Names()), together, findings);
  check_excluded_columns(job, together, findings);

  auto uses = job.names;
  for (const auto& sink : job.sinks) uses.insert(uses.end(), sink->names.begin(), sink->names.end());
  std::set<std::tuple<std::string, std::string, int>> seen;
  for (const auto& use : uses) {
    if (use.kind != NameUse::Kind::bare || related_name_in(use.name) || is_import_field(job, use)) continue;
    if (seen.emplace(use.name, use.place.file, use.place.line).second)
      check_bare_name(job, use, together, findings);
  }
}

}  // namespace rowcall
