#include "tests/cursor/simulation/oracle.hpp"

#include "tests/cursor/simulation/memory_reader.hpp"

namespace rowcall::simulation {
namespace {

void require(bool holds, const Row& row, const char* problem) {
  if (!holds)
    throw Violation("row " + std::to_string(row.id) + " v" + std::to_string(row.version) + " " + problem);
}

int bound_of(const std::string& where) {
  return where.empty() ? 9 : where[0] - '0';
}

}  // namespace

Oracle::Oracle(const MemoryServer& server, const TableSpec& spec)
    : server_(server), spec_(spec), lowest_where_(bound_of(spec.where)) {
  had_time_cursor_ = spec.cursor && spec.cursor->name() == "ts";
  for (const auto& [id, row] : server.disk.rows) {
    const bool fires = fires_from_start(row);
    versions_[row.version] = row;
    births_[row.birth] = {.is_old = !fires, .is_owed = fires, .highest_w = row.w};
    positions_.emplace(cursor_of(row), id);
    if (!fires) old_versions_.insert(row.version);
    first_top_ = std::max(first_top_, cursor_of(row));
  }
}

std::int64_t Oracle::cursor_of(const Row& row) const {
  return spec_.cursor && spec_.cursor->name() == "ts" ? row.ts : row.id;
}

bool Oracle::fires_from_start(const Row& row) const {
  if (spec_.start.kind == Start::Kind::value) return cursor_of(row) > std::stoll(spec_.start.value);
  return spec_.start.kind == Start::Kind::beginning;
}

// Limit: with a cursor and no copy, a sweep covers only the newest `sweep_rows` rows if that is set, deleted
// ones included. Otherwise it covers all, but for the old rows that the status says are not listed yet.
bool Oracle::is_swept(const Row& row) const {
  if (!spec_.cursor || (spec_.keeps_copy && copy_ != Copy::none && !was_edited_)) return true;
  if (spec_.sweep_rows && spec_.folds_older_rows && copy_ == Copy::none && !spec_.keeps_copy &&
      (!swept_from_ || cursor_of(row) > std::stoll(*swept_from_)))
    return true;
  return spec_.sweep_rows &&
         std::distance(positions_.lower_bound({cursor_of(row), 0}), positions_.end()) <= *spec_.sweep_rows;
}

void Oracle::note_commit(const MemoryServer::Transaction& transaction, const std::set<int>& untimely) {
  std::vector<Row> born;
  for (const auto& [id, row] : transaction.writes) {
    // Limit: a first copy cannot see that a row which it has not reached is deleted, or leaves `where`.
    if (copy_ == Copy::building && (!row || !row->passes(spec_.where))) unsure_.insert(id);
    if (!row) continue;
    versions_[row->version] = *row;
    births_[row->birth].highest_w = std::max(births_[row->birth].highest_w, row->w);
    // Limit: without a copy, a row in the place of a deleted one looks like that one, unless a sweep came
    // between.
    const auto has_key = [&, key = id](const auto& place) { return place.second == key; };
    // A job whose cursor is edited goes by both orders for a while.
    const bool is_key_new = !cursor_was_edited_ || std::ranges::none_of(positions_, has_key);
    const bool is_in_new_place = positions_.emplace(cursor_of(*row), id).second && is_key_new;
    highest_in_poll_ = std::max(highest_in_poll_, id);
    if (row->version == row->birth && is_in_new_place) born.push_back(*row);
    if (!is_watching_) first_top_ = std::max(first_top_, cursor_of(*row));
  }
  for (const Row& row : born) {
    // A transaction that was open at the start may commit below the base, and after a rewind a job with a
    // copy takes a new base.
    const bool is_timely =
        !untimely.contains(row.birth) && cursor_of(row) > first_top_ && !(has_gone_back_ && was_edited_);
    // Limit: after a start above every row, none below it fires.
    const bool is_skipped = skips_ahead_ && !fires_from_start(row);
    births_[row.birth].is_owed = is_watching_ && !is_skipped && (is_timely || is_swept(row));
  }
}

void Oracle::note_edit(const TableSpec& before) {
  was_edited_ = true;
  lowest_where_ = std::min(lowest_where_, bound_of(spec_.where));
  where_was_edited_ |= spec_.where != before.where;
  if (spec_.cursor == before.cursor) return;
  cursor_was_edited_ = true;
  had_time_cursor_ |= spec_.cursor && spec_.cursor->name() == "ts";
  positions_.clear();
  for (const auto& [number, row] : versions_) positions_.emplace(cursor_of(row), row.id);
  // Limit: a new row under the key of a deleted one is known by its time alone, which a new cursor does not
  // look at.
  for (auto& [number, birth] : births_) {
    const auto is_namesake = [&, born = number](const auto& each) {
      return each.second.id == versions_[born].id && each.second.birth != born;
    };
    birth.is_owed &= std::ranges::none_of(versions_, is_namesake);
  }
}

void Oracle::note_poll_begins() {
  highest_in_poll_ = server_.disk.rows.empty() ? 0 : server_.disk.rows.rbegin()->first;
}

// A poll that has seen the highest ids free takes a row that gets one of them for a new one.
void Oracle::note_poll_has_ended() {
  if (!spec_.cursor || had_time_cursor_ || was_edited_ || skips_ahead_ ||
      spec_.start.kind == Start::Kind::value)
    return;
  std::erase_if(positions_, [&](const auto& place) { return place.second > highest_in_poll_; });
}

void Oracle::note_rewind(const Rows& before) {
  has_gone_back_ = true;
  // The sequence gives out the lost ids again, and the job must not take those places for filled.
  for (const auto& [id, row] : before) {
    const auto now = server_.disk.rows.find(id);
    if (now == server_.disk.rows.end() && id > server_.disk.sequence) positions_.erase({cursor_of(row), id});
    if (now != server_.disk.rows.end() && now->second.version == row.version) continue;
    if (copy_ == Copy::building) unsure_.insert(id);
  }
  // A row whose delete or update was lost comes back like a new one.
  for (const auto& [id, row] : server_.disk.rows) {
    if (before.contains(id) && before.at(id).version == row.version) continue;
    old_versions_.erase(row.version);
    births_[row.birth].is_old = false;
    // Limit: nothing says that it must, if the job had not seen it before it went.
    births_[row.birth].is_owed &= before.contains(id) && before.at(id).birth == row.birth;
    if (copy_ == Copy::building) unsure_.insert(id);
  }
}

void Oracle::note_batch(const Batch& batch, const SourceStatus& status) {
  if (batch.starts_watching && spec_.start.kind == Start::Kind::value && !status.copy_swept)
    skips_ahead_ = status.swept_from == spec_.start.value;
  is_watching_ |= batch.starts_watching;
  swept_from_ = status.swept_from;
  for (const Change& change : batch.changes) note_change(change);
  if (!status.copy_swept) {
    copy_ = Copy::none;
  } else if (copy_ == Copy::none) {
    copy_ = Copy::building;
    mirror_.clear();
    unsure_.clear();
    for (const auto& [id, row] : server_.disk.rows) {
      if (row.passes(spec_.where)) mirror_[id] = row.version;
    }
  } else if (*status.copy_swept != Time()) {
    copy_ = Copy::built;
  }
}

void Oracle::note_change(const Change& change) {
  const auto found = versions_.find(version_in(change.row));
  if (found == versions_.end()) throw Violation(change.row + " has fired, and was never committed");
  const Row& row = found->second;
  const bool is_delete = change.kind == EventKind::remove;
  // Limit: a copy takes a new row under the key of a lost or deleted one for an update.
  births_[row.birth].has_fired |= !is_delete;
  if (copy_ == Copy::none) return note_insert_only(row);

  const int event = is_delete ? -row.version : row.version;
  const int earlier = std::exchange(last_event_[row.id], event);
  require(earlier != event || where_was_edited_ || (has_gone_back_ && was_edited_), row, "has fired twice");
  if (is_delete) {
    const auto now = server_.disk.rows.find(row.id);
    require(now == server_.disk.rows.end() || now->second.version != row.version || has_gone_back_ ||
                where_was_edited_,
            row, "was called deleted, and is still there");
    mirror_.erase(row.id);
    return;
  }
  require(!old_versions_.contains(row.version), row, "has fired, and is as it was at the start");
  if (!change.old_row.empty() && earlier > 0 && !was_edited_)
    require(version_in(change.old_row) == earlier, row, "has an old version that is not the last event's");
  // Where a first copy cannot tell an insert from an update, it must give the kind that the job fires.
  if (earlier == 0 && !was_edited_ && !has_gone_back_ && !change.by_filter &&
      spec_.start.kind == Start::Kind::now) {
    const bool is_update = change.kind == EventKind::update;
    require(spec_.fires_inserts || is_update || !births_[row.birth].is_old, row,
            "was updated, and fired as an insert");
    require(spec_.fires_updates || !is_update || !change.old_row.empty(), row,
            "is new to the copy, and no insert");
  }
  mirror_[row.id] = row.version;
}

void Oracle::note_insert_only(const Row& row) {
  // Limit: an update that moves a row's cursor fires it again, and so does a rewind.
  const bool is_first = inserted_.emplace(row.birth, had_time_cursor_ ? row.ts : 0).second;
  require(is_first || has_gone_back_, row, "has fired twice");
  const bool has_moved = had_time_cursor_ && row.ts != versions_[row.birth].ts;
  require(!births_[row.birth].is_old || has_moved, row, "has fired, and was there at the start");
  last_event_[row.id] = row.version;
}

void Oracle::check_end() const {
  // Limit: after an edit of `where`, a row that has moved in or out may or may not have changed by itself.
  std::set<std::int64_t> unsure = unsure_;
  for (const auto& [number, row] : versions_) {
    if (where_was_edited_ && row.w >= lowest_where_) unsure.insert(row.id);
  }
  for (const auto& [id, row] : server_.disk.rows) {
    const Birth& birth = births_.at(row.birth);
    require(birth.has_fired || !birth.is_owed || birth.highest_w >= lowest_where_, row, "has never fired");
    if (copy_ == Copy::none || unsure.contains(id) || !row.passes(spec_.where)) continue;
    require(mirror_.contains(id) && mirror_.at(id) == row.version, row,
            "was written, and has not fired since");
  }
  for (const auto& [id, version] : mirror_) {
    const auto now = server_.disk.rows.find(id);
    const bool is_there = now != server_.disk.rows.end() && now->second.passes(spec_.where);
    require(is_there || copy_ == Copy::none || unsure.contains(id), versions_.at(version),
            "has gone, and no delete fired");
  }
}

}  // namespace rowcall::simulation
