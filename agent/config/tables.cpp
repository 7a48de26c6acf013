#include "agent/config/tables.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/pg/name_hints.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

// Refuses several names in one string. A comma between quotes is part of a name.
void require_one_name(const std::string& text) {
  bool in_quotes = false;
  for (const char letter : text) {
    if (letter == '"') in_quotes = !in_quotes;
    if (letter != ',' || in_quotes) continue;
    std::string hint = R"(write a list as ["a", "b"])";
    if (text.find('"') == text.npos)
      hint += ", or quote a name that has a comma: " + pg::as_toml_string('"' + text + '"');
    throw Error(pg::as_toml_string(text) + " is not one name", hint);
  }
}

// Reads a list of at least one name. The same name may not be there twice, however it is quoted.
template <typename Parse>
auto read_name_list(Section& section, std::string_view key, Parse parse)
    -> std::optional<std::vector<decltype(parse(key))>> {
  const auto texts = section.list(key);
  if (!texts) return std::nullopt;
  if (texts->empty()) {
    section.error(key, fmt::format("{} is an empty list", key), "give at least one name");
    return std::nullopt;
  }
  std::vector<decltype(parse(key))> columns;
  for (const std::string& text : *texts) {
    auto column = section.attempt(*section.get_or_default(key), [&] {
      require_one_name(text);
      return parse(text);
    });
    if (!column) return std::nullopt;
    if (std::ranges::find(columns, *column) != columns.end()) {
      section.error(key, fmt::format("{} lists {} twice", key, pg::as_toml_string(text)));
      return std::nullopt;
    }
    columns.push_back(std::move(*column));
  }
  return columns;
}

std::optional<std::vector<pg::Identifier>> read_columns(Section& section, std::string_view key) {
  return read_name_list(section, key, pg::Identifier::parse);
}

void refuse_excluded_position(Section& section, const TableSpec& spec) {
  const auto refuse = [&](const pg::Identifier& column, std::string_view role) {
    if (!spec.excludes(column.name())) return;
    section.error(
        "exclude_columns",
        fmt::format("exclude_columns names {}, which is {} of {}", column.quoted(), role, spec.text()),
        "the cursor and the key are always read; take the column out of exclude_columns");
  };
  if (spec.cursor) refuse(*spec.cursor, "the cursor");
  for (const pg::Identifier& column : spec.key) refuse(column, "part of the key");
}

void read_excluded_columns(Section& section, TableSpec& spec) {
  for (const auto& column :
       read_columns(section, "exclude_columns").value_or(std::vector<pg::Identifier>())) {
    spec.excluded_columns.push_back(column.name());
    if (std::ranges::find(spec.columns, column) == spec.columns.end()) continue;
    section.error("exclude_columns",
                  fmt::format("{} is both in columns and in exclude_columns", column.quoted()),
                  "take it out of one of them");
  }
}

// The keys that a job gives for all its tables, and that an entry of `table` may give for itself.
void read_own_keys(Section& section, TableSpec& spec) {
  if (auto cursor = section.parsed("cursor", pg::Identifier::parse)) spec.cursor = std::move(cursor);
  if (auto key = read_columns(section, "key")) spec.key = std::move(*key);
  if (const auto where = section.text("where")) {
    spec.where = is_blank(*where) ? "" : *where;
  }
}

Start read_start(Section& section) {
  const Setting* value = section.get("start");
  if (value == nullptr) return {};
  const bool is_number = value->scalar.type() == Json::Type::number;
  if (is_number || (value->is_string() && !value->scalar.text().empty()))
    return Start::parse(value->scalar.text());
  section.error("start", R"(start must be "now", "beginning" or a value of the cursor)");
  return {};
}

std::int64_t read_sweep_rows(Section& section, std::int64_t unset) {
  const Setting* value = section.get("sweep_rows");
  if (value == nullptr || !value->is_string()) return section.integer("sweep_rows").value_or(unset);
  if (value->scalar.text() != "all") section.error("sweep_rows", R"(sweep_rows must be a number or "all")");
  return INT64_MAX;
}

// Refuses the settings of the sweep where there is none.
void check_sweep(Section& section, const TableSpec& shared, bool any_cursor) {
  if (shared.keeps_copy && is_off(section, "sweep")) {
    section.error("sweep", "sweep cannot be false in a job that watches updates or deletes",
                  "only a sweep finds deletes; give it a long interval instead");
  }
  if (!shared.keeps_copy && !any_cursor && section.has("sweep"))
    section.error("sweep", "sweep has no effect without a cursor",
                  "such a job compares all keys at every poll");
  if (!section.has("sweep_rows")) return;
  if (shared.keeps_copy || !any_cursor) {
    section.error("sweep_rows",
                  fmt::format("sweep_rows has no effect {}",
                              shared.keeps_copy ? "with updates or deletes" : "without a cursor"),
                  "such a job compares the whole table");
  } else if (!shared.sweep_rows) {
    section.error("sweep_rows", "sweep_rows has no effect with sweep = false");
  }
}

void check_capture_keys(Section& section, const TableSpec& shared) {
  for (const auto* key : {"lookback", "sweep", "sweep_rows"}) {
    if (section.has(key))
      section.error(key, fmt::format(R"({} has no effect with capture = "trigger")", key),
                    "the log has every change");
  }
  if (shared.start.kind == Start::Kind::value)
    section.error("start", R"(with capture = "trigger", start is "now" or "beginning")");
  if (shared.allow_row_security && !section.has("related")) {
    section.error("allow_row_security", R"(allow_row_security cannot be used with capture = "trigger")",
                  "a trigger logs the rows that a policy hides too");
  }
}

TableSpec read_shared_keys(Section& section, const JobConfig& job) {
  TableSpec spec{.name = pg::QualifiedName::parse("unnamed")};
  read_own_keys(section, spec);
  if (auto columns = read_columns(section, "columns")) spec.columns = std::move(*columns);
  read_excluded_columns(section, spec);
  if (auto tables = read_name_list(section, "exclude_tables", parse_exclusion))
    spec.excluded_tables = std::move(*tables);
  spec.reads_exact_values =
      std::ranges::any_of(job.sinks, [](const auto& sink) { return sink->is_mirror(); });
  spec.start = read_start(section);
  if (job.due && job.due->existing && spec.start.kind == Start::Kind::now)
    spec.start = {Start::Kind::beginning};
  spec.lookback = section.duration("lookback").value_or(spec.lookback);
  spec.timezone = job.timezone;
  spec.allow_row_security = section.flag("allow_row_security").value_or(false);
  spec.rechecks = job.recheck;
  spec.keeps_copy = job.events.contains(EventKind::update) || job.events.contains(EventKind::remove);
  spec.job = job.name;
  spec.captures = section.choice("capture") == "trigger";
  if (spec.captures) spec.keeps_copy = false;
  spec.fires_inserts = job.events.contains(EventKind::insert);
  spec.fires_updates = job.events.contains(EventKind::update);
  spec.fires_deletes = job.events.contains(EventKind::remove);
  spec.lists_quiet_changes = std::ranges::any_of(job.sinks, &SinkConfig::takes_refills);
  spec.sweep_rows = read_sweep_rows(section, spec.sweep_rows.value());
  spec.folds_older_rows = !section.has("sweep_rows");
  if (spec.keeps_copy || spec.captures || is_off(section, "sweep")) spec.sweep_rows.reset();
  return spec;
}

std::optional<TableSpec> read_entry(Section& section, const Setting& entry, TableSpec spec) {
  if (entry.type != Setting::Type::table) {
    return section.parsed(entry, [&](const std::string& text) {
      require_one_name(text);
      return with_name_or_pattern(spec, text);
    });
  }
  auto own = section.nested(entry);
  if (!own) return std::nullopt;
  std::optional<TableSpec> named;
  if (own->require("name", R"(write { name = "orders", cursor = "id" })"))
    named = own->parsed("name", [&](const std::string& text) { return with_name_or_pattern(spec, text); });
  read_own_keys(*own, named ? *named : spec);
  own->refuse_unknown_keys();
  return named;
}

}  // namespace

TableSpec with_name_or_pattern(TableSpec spec, const std::string& text) {
  if (!pg::TablePattern::is_meant_by(text)) {
    spec.name = pg::QualifiedName::parse(text);
    return spec;
  }
  const pg::TablePattern& pattern = spec.pattern.emplace(pg::TablePattern::parse(text));
  spec.name = {pattern.schema ? std::optional(pattern.schema->name) : std::nullopt, pattern.name.name};
  return spec;
}

bool is_off(Section& section, std::string_view key) {
  const Setting* value = section.get(key);
  return value != nullptr && value->scalar.type() == Json::Type::boolean && !value->scalar.as_bool();
}

std::optional<std::vector<std::string>> read_names(Section& section, std::string_view key) {
  return read_name_list(section, key, [](std::string_view name) { return std::string(name); });
}

std::optional<std::vector<std::string>> read_field_names(Section& section, std::string_view key) {
  return read_name_list(section, key, pg::parse_field_name);
}

std::vector<TableSpec> read_tables(Section& section, const JobConfig& job) {
  const TableSpec shared = read_shared_keys(section, job);
  std::vector<TableSpec> tables;
  const Setting* listed = section.get("table");
  if (listed == nullptr) return tables;
  if (listed->items().empty()) section.error("table", "table is an empty list", "give at least one name");

  bool any_cursor = section.has("cursor");
  for (const Setting& entry : listed->items()) {
    const bool has_cursor = section.has("cursor") || entry.find("cursor") != nullptr;
    any_cursor = any_cursor || has_cursor;
    auto spec = read_entry(section, entry, shared);
    if (!spec) continue;
    spec->entry = static_cast<std::size_t>(&entry - listed->items().data());
    refuse_excluded_position(section, *spec);
    const std::string name = spec->text();
    if (std::any_of(tables.begin(), tables.end(), [&](const auto& other) { return other.text() == name; })) {
      section.error(entry, fmt::format("table {} is listed twice", name));
    } else if (!spec->pattern &&
               std::ranges::count(spec->excluded_tables, pg::TablePattern::only(spec->name)) > 0) {
      section.error(entry, fmt::format("{} is both in table and in exclude_tables", name),
                    "take it out of one of them");
    } else if (!has_cursor && !spec->captures && spec->start.kind == Start::Kind::value) {
      section.error("start", fmt::format("start is a cursor value, but table {} has no cursor", name),
                    R"(without one, start is "now" or "beginning")");
    }
    tables.push_back(std::move(*spec));
  }
  if (shared.captures) check_capture_keys(section, shared);
  if (!shared.captures) check_sweep(section, shared, any_cursor);
  if (section.has("exclude_tables") && tables.size() == listed->items().size() && !has_patterns(tables))
    section.error("exclude_tables", "exclude_tables has no effect without a pattern in table");
  if (!any_cursor && !shared.captures && section.has("lookback")) {
    section.error("lookback", "lookback has no effect without a cursor");
  }
  return tables;
}

const Place& place_of_table_key(const JobConfig& job, const TableSpec& table, std::string_view key) {
  const Setting& entry = job.written.find("table")->items()[table.entry];
  if (const Setting* own = entry.find(key)) return own->place;
  const Setting* shared = job.written.find(key);
  return shared != nullptr ? shared->place : entry.place;
}

}  // namespace rowcall
