#include "cursor/comparison.hpp"

#include "cursor/row_sql.hpp"

namespace rowcall {
namespace {

// Ends the copy of a row that has always been past the size limit, and so holds no more than its key.
constexpr char never_read = ' ';

}  // namespace

void compare_with_copy(ReadRow read, Memory& memory, std::optional<std::int64_t> bucket, Silence silence,
                       Step& step) {
  const auto& [reader, page, row] = read;
  CopiedRow current{.key = reader.key_of(page, row), .fingerprint = page.fingerprint(row)};
  std::optional<CopiedRow> copied = memory.copied_row(current.key);
  current.bucket = bucket.value_or(copied ? copied->bucket : no_bucket);
  const std::string_view json = page.json(row);
  if (copied && copied->fingerprint == current.fingerprint &&
      (json.empty() || on_one_line(json) == copied->json)) {
    if (copied->bucket != current.bucket) step.move_rows.emplace_back(current.key, current.bucket);
    return;
  }

  const bool inside = page.wanted(row);
  const bool was_inside = copied && !copied->json.empty();
  Change change = inside ? reader.change_for(page, row) : Change{.xmin = reader.xmin_of(page, row)};
  // The next change of a row that is too large starts from the last values that could be delivered.
  current.json = change.fault.empty() ? change.row : was_inside ? copied->json : change.row + never_read;
  step.put_rows.push_back(std::move(current));

  bool fires = false;
  if (inside && was_inside && copied->json.back() == never_read) {
    fires = true;
  } else if (inside && was_inside) {
    // A column that is only in one of the two was added or dropped, which is no change.
    fires =
        !change.fault.empty() || !changed_columns(Json::parse(copied->json), Json::parse(change.row)).empty();
    change.kind = EventKind::update;
    change.old_row = std::move(copied->json);
  } else if (!copied) {
    fires = inside && (silence != Silence::history || page.marked(row));
  } else if (inside != was_inside) {
    fires = silence == Silence::none || (silence == Silence::where_edited && page.marked(row) == inside);
    change.by_filter = true;
    if (was_inside) {
      change.kind = EventKind::remove;
      change.row = std::move(copied->json);
    }
  }
  if (fires) step.changes.push_back(std::move(change));
}

}  // namespace rowcall
