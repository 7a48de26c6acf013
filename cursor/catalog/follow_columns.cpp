#include "cursor/catalog/follow_columns.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace rowcall {
namespace {

MissingColumn gone_column(const TableSpec& spec, const ColumnHistory& history, const NamedColumn& named) {
  const std::string& later = history.former.name_now(named.name);
  const auto quoted = [](const std::string& name) { return pg::Identifier::from_catalog(name).quoted(); };
  MissingColumn gone(
      fmt::format("{} has no column {} any more: it was {}, and {} still names it", spec.name.text(),
                  quoted(named.name), later.empty() ? "dropped" : "renamed to " + quoted(later), named.place),
      "edit that and reload; the rows wait meanwhile, and none is lost");
  gone.former = history.former;
  return gone;
}

// An excluded column may come back under another name, as when it is copied and then dropped, or in a new
// table that takes this one's place. Nothing in the catalog shows that.
void refuse_heir_of_excluded(const TableSpec& spec, const ColumnHistory& before,
                             const NumberedColumns& present, const ColumnChanges& changes,
                             const std::vector<std::string>& excluded) {
  if (!spec.columns.empty()) return;
  const std::vector<std::string>& earlier = before.last_seen.names;
  for (const std::string& heir : changes.added) {
    if (std::ranges::count(excluded, heir) > 0) continue;
    const auto place = std::ranges::find(present.names, heir) - present.names.begin();
    for (const std::string& name : before.with_later_names(spec.excluded_columns)) {
      const bool is_gone = changes.moved.name_now(name).empty();
      const bool has_lost_place = present.numbering != before.last_seen.numbering &&
                                  !before.last_seen.numbers.empty() && place < std::ssize(earlier) &&
                                  earlier[place] == name;
      if (!is_gone && !has_lost_place) continue;
      throw MissingColumn(
          fmt::format(R"(the excluded column "{}" of {} {}, and the new column "{}" may have its values)",
                      name, spec.name.text(), is_gone ? "is gone" : "has moved", heir),
          "add the new name to exclude_columns, and reload; the rows wait meanwhile. If that column is "
          "harmless, take its name out again after a poll");
    }
  }
}

bool lacks(const NumberedColumns& columns, const std::string& name) {
  return std::ranges::count(columns.names, name) == 0;
}

// Tenants are migrated one after another, and a new one's table is made with the new names at once.
void learn_from_other_tables(const TableSpec& spec, const NumberedColumns& present, ColumnHistory& history) {
  const auto is_lacked = [&](const std::string& name) { return lacks(present, name); };
  const bool lacks_excluded = std::ranges::any_of(spec.excluded_columns, is_lacked);
  if (!lacks_excluded && std::ranges::none_of(spec.named_columns, is_lacked, &NamedColumn::name)) return;
  history.inherit(spec.others->all()->former);
  if (!lacks_excluded || !spec.came_later) return;
  // The others' renames may not have been seen yet.
  ColumnHistory namesake = spec.others->namesake(pg::QualifiedName{{}, spec.name.name}.text());
  namesake.last_seen.table = present.table;
  const ColumnHistory before = namesake;
  refuse_heir_of_excluded(spec, before, present, namesake.follow(present),
                          history.with_later_names(spec.excluded_columns));
}

// A job is often edited before the migration that brings a name, and its rows then wait for that. What a
// table has always lacked is no reason to wait, since tables may differ and a sink may serve several jobs.
void refuse_awaited_column(const TableSpec& spec, const NumberedColumns& before,
                           const NumberedColumns& present, const NamedColumn& named) {
  if (!spec.others || (before.lacked && std::ranges::count(*before.lacked, named.name) > 0)) return;
  if (!before.lacked && !spec.is_match) return;
  const std::shared_ptr<const JobMemory> others = spec.others->all();
  const auto awaited = [&](const std::string& more, const std::string& cure) {
    return MissingColumn(fmt::format(R"({} has no column "{}" yet, which {} names{})", spec.name.text(),
                                     named.name, named.place, more),
                         cure + "; the rows wait meanwhile, and none is lost");
  };
  const Naming& former = others->former;
  for (std::size_t at = 0; at < former.now.size(); ++at) {
    if (former.now[at] != named.name || lacks(present, former.then[at])) continue;
    throw awaited(fmt::format(R"(; in the job's other tables it was "{}")", former.then[at]),
                  "rename the column here too");
  }
  const bool is_new_name = before.lacked || (spec.came_later && !others->columns.empty());
  if (!is_new_name || others->columns.contains(named.name)) return;
  throw awaited(
      "", fmt::format("run the migration, or undo the edit; an expression that can do without the column "
                      "says so, as in `{} ?? null`",
                      named.name));
}

}  // namespace

std::shared_ptr<ColumnHistory> follow_columns(TableShape& shape, const TableSpec& spec,
                                              const ColumnHistory& before, std::string numbering) {
  NumberedColumns present{shape.full_name, std::move(numbering), {}, names_of(shape.all_columns)};
  for (const Column& column : shape.all_columns) present.numbers.push_back(column.number);
  std::vector<std::string>& lacked = present.lacked.emplace();
  for (const NamedColumn& named : spec.named_columns) {
    if (named.is_needed && lacks(present, named.name)) lacked.push_back(named.name);
  }
  auto history = std::make_shared<ColumnHistory>(before);
  const ColumnChanges changes = history->follow(present);
  if (spec.is_match && spec.others && before.last_seen.names.empty())
    learn_from_other_tables(spec, present, *history);
  for (const NamedColumn& named : spec.named_columns) {
    if (history->is_gone(named.name)) throw gone_column(spec, *history, named);
  }
  for (const NamedColumn& named : spec.named_columns) {
    if (std::ranges::count(lacked, named.name) > 0)
      refuse_awaited_column(spec, before.last_seen, present, named);
  }
  shape.excluded = history->with_later_names(spec.excluded_columns);
  refuse_heir_of_excluded(spec, before, present, changes, shape.excluded);
  for (const Column& column : shape.all_columns) {
    if (std::ranges::count(shape.excluded, column.name.name()) == 0) shape.columns.push_back(column);
  }
  return history;
}

}  // namespace rowcall
