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

// Tenants are migrated one after another, and a new one's table is made with the new names at once. So a name
// that a table lacks is looked for in the others.
void learn_from_other_tables(const TableSpec& spec, const NumberedColumns& present, bool is_new,
                             ColumnHistory& history) {
  const auto is_unknown = [&](const std::string& name) {
    return std::ranges::count(present.names, name) == 0;
  };
  const bool lacks_excluded = is_new && std::ranges::any_of(spec.excluded_columns, is_unknown);
  if (!spec.is_match || !spec.recall ||
      (!lacks_excluded && std::ranges::none_of(spec.named_columns, is_unknown, &NamedColumn::name)))
    return;
  const Naming former = spec.recall({}).columns.former;
  if (is_new) history.inherit(former);
  for (const NamedColumn& named : spec.named_columns) {
    const auto renamed = std::ranges::find(former.now, named.name);
    if (renamed == former.now.end() || !is_unknown(named.name)) continue;
    const std::string& earlier = former.then[renamed - former.now.begin()];
    if (is_unknown(earlier)) continue;
    throw MissingColumn(
        fmt::format(R"({} has no column "{}" yet, which {} names; in the job's other tables it was "{}")",
                    spec.name.text(), named.name, named.place, earlier),
        "rename the column here too; the rows wait meanwhile, and none is lost");
  }
  if (!lacks_excluded || !spec.came_later) return;
  // The others' renames may not have been seen yet.
  ColumnHistory namesake = spec.recall("*." + pg::QualifiedName{{}, spec.name.name}.text()).columns;
  namesake.last_seen.table = present.table;
  const ColumnHistory before = namesake;
  refuse_heir_of_excluded(spec, before, present, namesake.follow(present),
                          history.with_later_names(spec.excluded_columns));
}

}  // namespace

std::shared_ptr<ColumnHistory> follow_columns(TableShape& shape, const TableSpec& spec,
                                              const ColumnHistory& before, std::string numbering) {
  NumberedColumns present{shape.full_name, std::move(numbering), {}, names_of(shape.all_columns)};
  for (const Column& column : shape.all_columns) present.numbers.push_back(column.number);
  auto history = std::make_shared<ColumnHistory>(before);
  const ColumnChanges changes = history->follow(present);
  learn_from_other_tables(spec, present, before.last_seen.names.empty(), *history);
  for (const NamedColumn& named : spec.named_columns) {
    if (history->is_gone(named.name)) throw gone_column(spec, *history, named);
  }
  shape.excluded = history->with_later_names(spec.excluded_columns);
  refuse_heir_of_excluded(spec, before, present, changes, shape.excluded);
  for (const Column& column : shape.all_columns) {
    if (std::ranges::count(shape.excluded, column.name.name()) == 0) shape.columns.push_back(column);
  }
  return history;
}

}  // namespace rowcall
