#include "cursor/rewind/detector.hpp"

#include <fmt/core.h>

#include "core/log.hpp"

namespace rowcall {

Rewind RewindDetector::check(const Observation& seen, const CursorOrder& order, bool rows_come_below) {
  using Finding = ServerHistory::Finding;
  if (history_.reset_to) return {Rewind::Kind::past_start};
  ServerState server = seen.server;
  const bool is_new_server = !history_.is_of(server);
  if (is_new_server ? !server.standby : history_.needs_details(server)) table_.reader.read_details(server);
  Finding finding = history_.compare(server, true);
  if (finding.kind == Finding::Kind::behind) return {Rewind::Kind::behind};
  // Without a cursor, only the witnesses can show whether a new table or sequence gives out old keys.
  if (sweep_.keys != SpanSweepProgress::Keys::none && evidence_.storage && evidence_.storage != seen.storage)
    finding = {Finding::Kind::restarted, 0};

  Rewind rewind =
      finding.kind == Finding::Kind::restarted ? check_witnesses(server, finding.kept_wal) : Rewind();
  if (rewind.kind == Rewind::Kind::none && was_set_back(seen, order, rows_come_below))
    rewind.kind = Rewind::Kind::set_back;
  // A job that stops may be pointed at its own server again, so it keeps that one's history.
  if (rewind.kind == Rewind::Kind::past_start || (rewind.kind == Rewind::Kind::set_back && !has_copy_))
    return rewind;

  history_.adopt(server, rewind.kind == Rewind::Kind::lost_commits);
  if (is_new_server && cursor_ && !table_.spec.keeps_copy) {
    const Position& frontier = cursor_->spans.frontier;
    history_.add_witness({frontier.before ? Position::at(cursor_->base) : frontier});
  }
  if (rewind.kind == Rewind::Kind::none) return rewind;
  history_.witnesses_read = {};
  evidence_ = {};
  return rewind;
}

// The server has restarted, and only its log up to `kept_wal` is sure to be the same.
Rewind RewindDetector::check_witnesses(const ServerState& server, std::int64_t kept_wal) {
  const Sightings found = witnesses_.sight_all();
  // A dump that is loaded into a new server gives every row a new xmin.
  for (Witness& witness : history_.witnesses) {
    if (!history_.is_of(server)) witness.latest.xmin.clear();
  }
  if (kept_wal == ServerHistory::everything) {
    if (!history_.is_contradicted_by(found, witnesses_.have_same_columns())) {
      note_doubt(found);
      return {};
    }
    kept_wal = 0;
  }
  const std::size_t survivors = history_.count_survivors(found, kept_wal);
  // The witnesses of times are only a precaution, so the loss of all does not send the job to the beginning.
  if (survivors == found.size() || has_copy_ || (survivors == 0 && witnesses_.are_times()))
    return {Rewind::Kind::lost_commits};
  Rewind rewind = last_sure_position(survivors);
  if (history_.reset_to) return {Rewind::Kind::past_start};
  history_.witnesses.resize(survivors);
  const CursorValue from = rewind.reread_after->first_value();
  log::write(
      log::Level::warn, {},
      fmt::format("the server has gone back and may have lost commits; the rows of {} from {} are read again",
                  table_.spec.name.text(), from.value_or("its beginning")),
      "some of them may fire a second time, under new ids");
  return rewind;
}

// Gives the place before all that the lost witnesses stood for. If old rows lie after it, this sets
// `reset_to`.
Rewind RewindDetector::last_sure_position(std::size_t survivors) {
  const Column& column = witnesses_.first_column();
  const CursorValue last_old = cursor_ ? cursor_->base : sweep_.last_listed_key;
  if (survivors == 0) {
    if (last_old &&
        table_.reader.count_rows(column, {}, cursor_ ? Position::at(last_old) : Position(), 1) > 0)
      history_.reset_to = "beginning";
    return {Rewind::Kind::lost_commits, Position()};
  }
  Witness& last = history_.witnesses[survivors - 1];
  Position sure = last.frontier.value_or(last.position);
  std::vector<std::string> values;
  for (const Witness& lost : std::span(history_.witnesses).subspan(survivors))
    values.insert(values.end(), lost.lowest.begin(), lost.lowest.end());
  if (!values.empty()) {
    const std::string lowest = last.lowest.emplace_back(witnesses_.lowest_of(values));
    const CursorOrder order = table_.reader.rank(column, {lowest, last_old, sure.first_value()});
    const bool is_integer = column.kind == CursorKind::integer;
    if (!cursor_ || !order.below(sure.first_value(), lowest))
      sure = is_integer ? Position::at(std::to_string(std::stoll(lowest) - 1)) : Position::at(lowest, true);
    if (!order.below(last_old, lowest))
      history_.reset_to = cursor_ && is_integer ? sure.values[0] : "beginning";
  }
  last.frontier = sure;
  return {Rewind::Kind::lost_commits, sure};
}

// An older copy of the server that has since run past all that the job saw looks just like an edit.
void RewindDetector::note_doubt(const Sightings& found) {
  if (found.empty() || found.back().empty() || history_.doubted_from || has_copy_ || witnesses_.are_times())
    return;
  const std::string& newest = history_.witnesses.back().latest.hash;
  if (newest.empty() || std::ranges::count(found.back(), newest, &RowSighting::hash) > 0) return;
  const std::size_t survivors = history_.count_survivors(found, 0);
  const bool has_value = survivors > 0 && table_.shape.cursor_is_unique &&
                         std::ranges::all_of(std::span(history_.witnesses).subspan(survivors),
                                             [](const Witness& each) { return each.lowest.empty(); });
  history_.doubted_from = has_value ? history_.witnesses[survivors - 1].position.values[0] : "beginning";
  log::write(log::Level::warn, {},
             fmt::format("the server has restarted, and the newest row of {} has changed meanwhile",
                         table_.spec.name.text()),
             "if that was no edit but a restore, `rowcall status` shows how to read the rows again");
}

bool RewindDetector::was_set_back(const Observation& seen, const CursorOrder& order, bool rows_come_below) {
  using enum SequenceEvidence::Verdict;
  if (!cursor_ || evidence_.top_row.hash.empty()) return false;
  if (evidence_.verdict == set_back) return true;
  const Watermarks& marks = cursor_->watermarks;
  // The history tells what a failover has done, but an older state file has only its timeline.
  const bool is_same = evidence_.storage == seen.storage &&
                       (history_.is_known || history_.timeline == seen.server.life.timeline);
  // New rows in the other storage must not end the verdict, since they may have reached `top` again.
  if (!is_same &&
      (evidence_.verdict == elsewhere || !table_.reader.has_row_like(marks.top, evidence_.top_row))) {
    evidence_.verdict = elsewhere;
    return true;
  }
  // A transaction that was open at the first poll may commit below the base.
  const bool older_than_base = std::ranges::count(marks.floors, cursor_->base, &Watermarks::Floor::value) > 0;
  const CursorValue& maximum = seen.maximum.value;
  const bool rises_below = order.below(evidence_.last_maximum, maximum) &&
                           order.below(maximum, order.lower(marks.lowest(order), evidence_.last_lowest));
  evidence_.verdict =
      table_.shape.sequence && !older_than_base && !rows_come_below && rises_below ? set_back : none;
  return evidence_.verdict == set_back;
}

void RewindDetector::remember(const Observation& seen, const CursorOrder& order) {
  evidence_.storage = seen.storage;
  // A clock goes on whatever happens to the table.
  if (!cursor_ || is_clock(*table_.shape.cursor->kind)) return;
  evidence_.last_maximum = seen.maximum.value;
  evidence_.last_lowest = cursor_->watermarks.lowest(order);
  if (seen.maximum.value && !order.below(seen.maximum.value, cursor_->watermarks.top))
    evidence_.top_row = seen.top_row;
}

}  // namespace rowcall
