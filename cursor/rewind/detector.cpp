#include "cursor/rewind/detector.hpp"

#include <fmt/core.h>

#include "core/log.hpp"
#include "cursor/rewind/go_back.hpp"

namespace rowcall {

Rewind RewindDetector::check(const Observation& seen, bool can_read_spans) {
  using Finding = ServerHistory::Finding;
  using Verdict = SequenceEvidence::Verdict;
  if (history_.reset_to) return {Rewind::Kind::untold};
  ServerState server = seen.server;
  const bool is_new_server = !history_.is_of(server);
  if (is_new_server ? !server.standby : history_.needs_details(server)) table_.reader.read_details(server);
  const Finding finding = history_.compare(server, true);
  if (finding.kind == Finding::Kind::behind) return {Rewind::Kind::behind};

  // The history tells what a failover has done, but an older state file has only its timeline.
  const bool has_moved =
      evidence_.storage && (evidence_.storage != seen.storage ||
                            (!history_.is_known && history_.timeline != server.life.timeline));
  // New rows in the other storage must not end the verdict, since they may have reached `top` again.
  if (!has_copy_ &&
      (evidence_.verdict == Verdict::set_back || (evidence_.verdict == Verdict::elsewhere && has_moved)))
    return {Rewind::Kind::set_back};
  if (has_moved && !has_copy_ && table_.store.rows_in_spans() + std::ssize(history_.witnesses) > 0 &&
      !has_rows({}, {}))
    return {Rewind::Kind::unproven};

  Rewind rewind;
  if (finding.kind == Finding::Kind::restarted) rewind = check_server(finding, server, can_read_spans);
  if (has_moved && rewind.kind <= Rewind::Kind::moved) rewind = check_table(seen.storage);
  // A job that stops may be pointed at its own server again, so it keeps that one's history.
  if (!rewind.lets_job_go_on()) return rewind;

  history_.adopt(server, rewind.kind != Rewind::Kind::none && finding.kind == Finding::Kind::restarted);
  if (is_new_server && cursor_ && can_read_spans && !table_.spec.keeps_copy && history_.witnesses.empty()) {
    const Position& frontier = cursor_->spans.frontier;
    history_.add_witness({frontier.before ? Position::at(cursor_->base) : frontier});
  }
  if (rewind.reread_after) {
    history_.first_row.reset();
    evidence_ = {};
  }
  evidence_.storage = seen.storage;
  evidence_.verdict = Verdict::none;
  if (rewind.kind != Rewind::Kind::none) history_.witnesses_read = {};
  return rewind;
}

bool RewindDetector::has_known_row() const {
  const std::vector<Witness> samples = history_.samples();
  return Likeness::of(samples, witnesses_.sight(samples), false).has_known_row;
}

// A copy is filled while the old table is still there, so one of the two has been renamed.
bool RewindDetector::has_only_new_rows() const {
  return !has_known_row() && (history_.samples().empty() || !table_.reader.definers().was_swapped_in);
}

bool RewindDetector::has_rows(const Position& after, const Position& upto) const {
  return table_.reader.count_rows(witnesses_.first_column(), after, upto, 1) > 0;
}

// The server has restarted, and only its log up to `kept_wal` is sure to be the same.
Rewind RewindDetector::check_server(ServerHistory::Finding finding, const ServerState& server,
                                    bool can_read_spans) {
  const Sightings found = witnesses_.sight(history_.witnesses);
  const bool has_kept_all = finding.kept_wal == ServerHistory::everything;
  // Recovery empties an unlogged table, whatever it keeps of the log.
  if (table_.shape.has_unlogged_part && (server.life.recovered_to || !has_kept_all)) {
    if (has_copy_ || !table_.shape.is_unlogged || history_.count_survivors(found, 0) > 0)
      return after_loss(found, 0);
    history_.witnesses.clear();
    return {Rewind::Kind::lost_commits, Position()};
  }
  if (finding.has_lost_log) return after_loss(found, finding.kept_wal);
  if (history_.is_contradicted_by(found, witnesses_.have_same_columns())) return after_loss(found, 0);
  if (!has_kept_all) return check_unknown_fork(found, server, can_read_spans);
  note_doubt(found);
  return {};
}

// A second restart has wiped out what the server had to tell of a crash or a promotion, which may have lost
// nothing. A sequence skips some values at either, so a loss would leave keys missing.
Rewind RewindDetector::check_unknown_fork(const Sightings& found, const ServerState& server,
                                          bool can_read_spans) {
  if (has_copy_ || witnesses_.are_times()) return {Rewind::Kind::lost_commits};
  std::vector<Witness>& witnesses = history_.witnesses;
  for (Witness& witness : witnesses) witness.latest.xmin.clear();
  const std::size_t survivors = history_.count_survivors(found, 0);
  if (survivors == found.size()) return {Rewind::Kind::moved};
  const std::int64_t doubtful_rows =
      witnesses.back().rows - (survivors > 0 ? witnesses[survivors - 1].rows : 0);
  if (can_read_spans && !found.back().empty() && has_newest_taken_rows(table_, cursor_, doubtful_rows)) {
    // Only a copy that was taken of a stopped server has a sequence that skips nothing, and that needs no
    // promotion.
    if (!table_.shape.sequence || server.life.timeline == history_.timeline) note_doubt(found);
    return {Rewind::Kind::moved};
  }
  const std::string start = lossless_start(survivors);
  const Position newest = cursor_ ? cursor_->spans.frontier : witnesses.back().position;
  Rewind rewind = last_sure_position(survivors);
  if (!history_.reset_to && has_rows(*rewind.reread_after, newest)) history_.reset_to = start;
  if (history_.reset_to) return {Rewind::Kind::untold};
  witnesses.resize(survivors);
  return rewind;
}

Rewind RewindDetector::after_loss(const Sightings& found, std::int64_t kept_wal) {
  const std::size_t survivors = history_.count_survivors(found, kept_wal);
  // The witnesses of times are only a precaution, so the loss of all does not send the job to the beginning.
  if (survivors == found.size() || has_copy_ || (survivors == 0 && witnesses_.are_times()))
    return {Rewind::Kind::lost_commits};
  Rewind rewind = last_sure_position(survivors);
  if (history_.reset_to) return {Rewind::Kind::untold};
  history_.witnesses.resize(survivors);
  const CursorValue from = rewind.reread_after->first_value();
  log::write(
      log::Level::warn, {},
      fmt::format("the server has gone back and may have lost commits; the rows of {} from {} are read again",
                  table_.spec.name.text(), from.value_or("its beginning")),
      "some of them may fire a second time, under new ids");
  return rewind;
}

// The table, its sequence or the cluster is another one. Only numbers are given out a second time.
Rewind RewindDetector::check_table(const Storage& storage) {
  if (has_copy_) return {Rewind::Kind::moved};
  const std::vector<Witness> samples = history_.samples();
  const Sightings found = witnesses_.sight(samples);
  const Storage& before = *evidence_.storage;
  const Likeness likeness = Likeness::of(samples, found, storage.system != before.system);
  const bool has_sequence = storage.sequence_file != 0;
  // Behind a cursor whose values recur, a key that is drawn again can give a new row the very place of an old
  // one.
  const auto is_serial = [](const Column& column) {
    return column.kind == CursorKind::integer && column.has_default;
  };
  const bool may_be_drawn_again =
      witnesses_.may_be_drawn_again() ||
      (std::ranges::any_of(table_.shape.key, is_serial) &&
       (table_.spec.is_match || !witnesses_.are_times()) && !likeness.has_known_row &&
       !likeness.has_known_trait && likeness.newest == Witness::Fate::changed);
  bool is_same =
      !may_be_drawn_again || likeness.newest == Witness::Fate::same ||
      (has_sequence && storage.sequence_file == before.sequence_file && storage.system == before.system);
  if (!is_same && likeness.newest == Witness::Fate::absent) {
    is_same = !history_.first_row || !has_rows({}, history_.first_row->position);
  } else if (!is_same) {
    is_same = likeness.has_known_row && (!has_sequence || likeness.was_edited_before);
  }
  if (is_same) return {Rewind::Kind::moved};
  const bool has_other_rows = storage.table_oid != before.table_oid && !likeness.has_known_row;
  if (cursor_ || (has_other_rows && (table_.spec.is_match || !has_only_new_rows()))) {
    evidence_.verdict = SequenceEvidence::Verdict::elsewhere;
    return {Rewind::Kind::set_back};
  }
  for (Witness& witness : history_.witnesses) witness.latest.xmin.clear();
  return after_loss({found.end() - std::ssize(history_.witnesses), found.end()}, 0);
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

std::string RewindDetector::lossless_start(std::size_t survivors) const {
  const bool has_value = survivors > 0 && cursor_ && table_.shape.cursor_is_unique &&
                         std::ranges::all_of(std::span(history_.witnesses).subspan(survivors),
                                             [](const Witness& each) { return each.lowest.empty(); });
  return has_value ? history_.witnesses[survivors - 1].position.values[0] : "beginning";
}

// An edit mostly leaves a value that the rows before it lack. The count of updates proves nothing, since that
// of a restored server catches up too.
bool RewindDetector::was_newest_edited(const Sightings& found) const {
  constexpr int neighbours = 8;
  const std::vector<Witness>& all = history_.witnesses;
  std::vector<Witness> before;
  for (int skipped = 1; skipped <= neighbours; ++skipped) {
    if (const CursorValue value =
            table_.reader.highest(witnesses_.first_column(), all.back().position, skipped))
      before.push_back({Position::at(value)});
  }
  std::vector<std::int64_t> kept = before.empty() ? std::vector<std::int64_t>() : all.back().latest.traits;
  const auto has = [](const RowSighting& row, std::int64_t trait) {
    return std::ranges::count(row.traits, trait) > 0;
  };
  std::erase_if(kept, [&](std::int64_t trait) { return !has(found.back()[0], trait); });
  for (const std::vector<RowSighting>& rows : witnesses_.sight(before)) {
    for (const RowSighting& row : rows)
      std::erase_if(kept, [&](std::int64_t trait) { return has(row, trait); });
  }
  return !kept.empty();
}

// An older copy of the server that has since run past all that the job saw looks just like an edit.
void RewindDetector::note_doubt(const Sightings& found) {
  if (found.empty() || history_.doubted_from || has_copy_ || witnesses_.are_times()) return;
  const Witness& newest = history_.witnesses.back();
  if (newest.latest.hash.empty() || newest.fate(found.back()) != Witness::Fate::changed ||
      was_newest_edited(found))
    return;
  history_.doubted_from = lossless_start(history_.count_survivors(found, 0));
  log::write(log::Level::warn, {},
             fmt::format("the server has restarted, and the newest row of {} has changed meanwhile",
                         table_.spec.name.text()),
             "if that was no edit but a restore, `rowcall status` shows how to read the rows again");
}

// An application that takes the highest id and adds one uses the ids of deleted rows again, so the cursor
// follows the maximum down. A sequence does that only if someone has set it back.
void RewindDetector::check_maximum(const Observation& seen, const CursorOrder& order, Rewind& rewind) {
  const CursorValue& maximum = seen.maximum.value;
  // A clock goes on whatever happens to the table.
  if (!cursor_ || is_clock(*table_.shape.cursor->kind) || rewind.reread_after) return;
  if (evidence_.reused_upto && order.below(evidence_.reused_after, maximum)) {
    // A value below the sequence's start was set by hand.
    const Position after = evidence_.reused_after ? Position::at(evidence_.reused_after)
                                                  : Position::at(table_.shape.sequence_start, true);
    if (!has_copy_ && has_rows(after, Position::at(evidence_.reused_upto))) {
      evidence_.verdict = SequenceEvidence::Verdict::set_back;
      rewind.kind = Rewind::Kind::set_back;
      return;
    }
    evidence_.reused_after = evidence_.reused_upto = std::nullopt;
  }
  const Watermarks& marks = cursor_->watermarks;
  const bool is_skipped =
      cursor_->base_is == CursorProgress::Base::skips_ahead && order.below(maximum, cursor_->base);
  const CursorValue value = is_skipped ? cursor_->base : maximum;
  if (!order.below(value, marks.top)) return;
  // A standby that was catching up has told of a place in the log that is later than its snapshot.
  if (seen.server.standby && seen.server.xmin < history_.xmax &&
      has_rows(Position::at(value), Position::at(marks.top)))
    return;
  rewind.fallen_to.emplace(value);
  if (table_.shape.sequence && !has_copy_ && !is_skipped) {
    const std::vector<Witness> samples = history_.samples();
    if (!maximum && witnesses_.are_numbers()) {
      // Any other value may come from a pool.
      const CursorValue start = table_.shape.sequence_start;
      const CursorValue lowest = marks.lowest(order);
      evidence_.reused_upto = table_.reader.rank(*table_.shape.cursor, {start, lowest}).lower(start, lowest);
    } else if (maximum &&
               Likeness::of(samples, witnesses_.sight(samples), false).newest == Witness::Fate::changed) {
      evidence_.reused_upto = marks.lowest(order);
    }
    if (evidence_.reused_upto) evidence_.reused_after = maximum;
  }
  witnesses_.forget_above(value);
}

}  // namespace rowcall
