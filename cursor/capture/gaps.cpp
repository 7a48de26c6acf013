#include "cursor/capture/gaps.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace rowcall::capture {

std::string flaw_in(const Look& seen, const std::vector<std::string>& wanted_columns) {
  if (!seen.has_own_function) return "the trigger's function or its log was altered";
  for (const TablePart& part : seen.parts) {
    // A new partition has no trigger for TRUNCATE, and GapFinder makes up for that.
    if (part.row_trigger.empty() || (part.truncate_trigger.empty() && &part == seen.parts.data()))
      return fmt::format("a trigger on {} is missing, or not enabled for all sessions", part.name);
  }
  for (const std::string& name : wanted_columns) {
    if (std::ranges::count(seen.columns, name) == 0)
      return fmt::format("the trigger does not log the column \"{}\"", name);
  }
  for (const std::string& name : seen.columns) {
    if (std::ranges::count(wanted_columns, name) == 0)
      return fmt::format("the trigger logs the column \"{}\", which the job leaves out", name);
  }
  return {};
}

void GapFinder::report(const std::string& gap) {
  if (progress_.gap.empty()) progress_.gap = gap;
}

std::vector<TablePart> GapFinder::begin(std::vector<TablePart> present) {
  std::map<std::int64_t, TablePart> earlier;
  for (const TablePart& part : progress_.parts) earlier[part.oid] = part;
  if (present.at(0).oid != progress_.parts.at(0).oid) report("another table has taken its name");
  std::vector<TablePart> added;
  for (TablePart& part : present) {
    const auto known = earlier.extract(part.oid);
    if (part.row_trigger.empty() ||
        (known ? known.mapped().row_trigger != part.row_trigger : part.row_trigger.ends_with(altered_mark)))
      report(fmt::format("the trigger on {} was dropped or disabled, or has never been there", part.name));
    if (!known) {
      part.is_empty = true;
      if (part.file != 0) added.push_back(part);
      continue;
    }
    const TablePart& before = known.mapped();
    part.is_empty = before.is_empty;
    part.has_unexplained_file =
        part.file != before.file &&
        (part.truncate_trigger.empty() || part.truncate_trigger != before.truncate_trigger);
  }
  for (auto& [oid, part] : earlier) {
    part.is_gone = true;
    if (part.file != 0) present.push_back(std::move(part));
  }
  progress_.parts = std::move(present);
  return added;
}

TablePart& GapFinder::part_of(const Entry& entry) {
  std::vector<TablePart>& parts = progress_.parts;
  if (last_part_ < parts.size() && parts[last_part_].oid == entry.part) return parts[last_part_];
  last_part_ = std::ranges::find(parts, entry.part, &TablePart::oid) - parts.begin();
  if (last_part_ == parts.size())
    parts.push_back({.oid = entry.part, .name = fmt::format("with oid {}", entry.part), .is_gone = true});
  return parts[last_part_];
}

void GapFinder::note(const Entry& entry) {
  std::vector<std::int64_t>& newest = progress_.newest_writers;
  if (std::ranges::count(newest, entry.xid) == 0) {
    newest.push_back(entry.xid);
    std::ranges::sort(newest, std::greater());
    newest.resize(std::min<std::size_t>(newest.size(), 2));
  }
  const auto is_hidden = [&](std::int64_t id) {
    return id != entry.xid && id >= std::stoll(std::string(entry.old_row));
  };
  if (wants_deletes_ && entry.kind == 'F')
    report("the trigger could not read the rows that a TRUNCATE removed");
  if (wants_deletes_ && entry.kind == 'T' && !entry.old_row.empty() && std::ranges::any_of(newest, is_hidden))
    report("a TRUNCATE ran under a snapshot that did not show all of its rows");
  if (progress_.window.is_restored) return;
  TablePart& part = part_of(entry);
  part.is_empty = entry.kind == 'T';
  if (part.is_empty) part.has_unexplained_file = false;
}

void GapFinder::end() {
  for (TablePart& part : progress_.parts) {
    const bool may_have_been_truncated = std::exchange(part.has_unexplained_file, false);
    if (part.is_empty || !wants_deletes_) continue;
    if (part.is_gone)
      report(fmt::format("its partition {} was detached or dropped, and may have had rows", part.name));
    if (may_have_been_truncated)
      report(fmt::format("{} was truncated or rewritten while it had no trigger for TRUNCATE", part.name));
  }
  std::erase_if(progress_.parts, [](const TablePart& part) { return part.is_gone; });
}

}  // namespace rowcall::capture
