#include "cursor/rewind/server_history.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace rowcall {
namespace {

using Kind = ServerHistory::Finding::Kind;

bool is_same_life(const ServerLife& left, const ServerLife& right) {
  return left.started == right.started && left.timeline == right.timeline &&
         left.recovered_to == right.recovered_to;
}

// A row's xmin has only the low 32 bits of its transaction's id.
bool had_ended_before(const std::string& xmin, std::int64_t horizon) {
  return static_cast<std::int32_t>(static_cast<std::uint32_t>(std::stoll(xmin) - horizon)) < 0;
}

bool share_a_birthmark(const RowSighting& one, const RowSighting& other) {
  return std::ranges::find_first_of(one.birthmarks, other.birthmarks) != one.birthmarks.end();
}

// A migration may change every row, but hardly every column. Tells which of the samples have kept a value
// that no other had, if most have.
std::vector<bool> known_by_traits(const std::vector<Witness>& samples, const Sightings& found) {
  std::map<std::int64_t, std::set<std::vector<std::string>>> holders;
  for (const Witness& sample : samples) {
    for (const std::int64_t trait : sample.latest.traits) holders[trait].insert(sample.position.values);
  }
  std::vector<bool> known(samples.size());
  std::set<std::vector<std::string>> present, kept;
  for (std::size_t at = 0; at < samples.size(); ++at) {
    if (found[at].size() != 1 || samples[at].is_gone) continue;
    present.insert(samples[at].position.values);
    known[at] = std::ranges::any_of(samples[at].latest.traits, [&](std::int64_t trait) {
      return holders[trait].size() == 1 && std::ranges::count(found[at][0].traits, trait) > 0;
    });
    if (known[at]) kept.insert(samples[at].position.values);
  }
  return kept.size() > 1 && 2 * kept.size() > present.size() ? known : std::vector<bool>(samples.size());
}

}  // namespace

Witness::Fate Witness::fate(const std::vector<RowSighting>& found) const {
  const auto is_it = [&](const RowSighting& row) {
    if (share_a_birthmark(row, latest)) return true;
    if (!row.hash.empty()) return row.hash == latest.hash || row.hash == first_hash;
    // A migration has left nothing to compare but the key.
    return !latest.hash.empty() && (row.birthmarks.empty() || latest.birthmarks.empty());
  };
  return found.empty() ? Fate::absent : std::ranges::any_of(found, is_it) ? Fate::same : Fate::changed;
}

Likeness Likeness::of(const std::vector<Witness>& samples, const Sightings& found, bool is_other_system) {
  Likeness likeness;
  std::string newest_xmin;
  std::vector<std::string> known_xmins;
  const std::vector<bool> known = known_by_traits(samples, found);
  for (std::size_t at = 0; at < samples.size(); ++at) {
    const Witness::Fate fate = known[at] ? Witness::Fate::same : samples[at].fate(found[at]);
    if (fate == Witness::Fate::absent ||
        (fate == Witness::Fate::changed && samples[at].is_gone && likeness.has_known_row))
      continue;
    likeness.newest = fate;
    newest_xmin = found[at][0].xmin;
    const std::vector<std::int64_t>& traits = found[at][0].traits;
    likeness.has_known_trait |= std::ranges::find_first_of(traits, samples[at].latest.traits) != traits.end();
    if (fate != Witness::Fate::same) continue;
    likeness.has_known_row = true;
    known_xmins.push_back(newest_xmin);
    // pg_upgrade keeps each row's xmin, and a dump does not.
    likeness.was_edited_before |= is_other_system && newest_xmin == samples[at].latest.xmin;
  }
  likeness.was_edited_before |= std::ranges::count(known_xmins, newest_xmin) > 0;
  return likeness;
}

bool Witness::is_among(const std::vector<RowSighting>& found) const {
  return std::ranges::any_of(found, [&](const RowSighting& row) {
    if (share_a_birthmark(row, latest)) return true;
    if (row.hash.empty()) return false;
    // Another row may have the same content, and another transaction the same id, but hardly both.
    if (row.hash == latest.hash) return row.xmin == latest.xmin || row.xmin.empty() || latest.xmin.empty();
    return row.hash == first_hash;
  });
}

bool ServerHistory::is_of(const ServerState& server) const {
  return is_known && (system == server.system || system.empty() || server.system.empty());
}

bool ServerHistory::needs_details(const ServerState& server) const {
  return !server.standby && (!primary || !server.wal || !is_same_life(*primary, server.life));
}

ServerHistory::Finding ServerHistory::compare(const ServerState& server, bool with_details) const {
  if (!is_of(server)) return {};
  const ServerLife& life = server.life;
  const bool lacks_wal = wal && server.wal && *server.wal < *wal;
  if (server.standby) {
    // What the standby lacks of the log does not matter once all transactions that the job saw have ended.
    if (wal && server.wal ? lacks_wal && server.xmin < xmax : server.xmax < xmax) return {Kind::behind};
    // A standby tells of a new timeline late, and not where it forked.
    if (timeline != 0 && life.timeline > timeline) return {Kind::restarted, 0};
    return {life.started == last_started ? Kind::unchanged : Kind::restarted};
  }

  const bool has_shrunk = lacks_wal || server.xmax < xmax;
  const bool same_stats = !primary || !with_details || life.stats_reset <= primary->stats_reset;
  if (primary && is_same_life(*primary, life) && (server.wal || same_stats) && !has_shrunk) return {};

  const bool same_timeline = timeline == life.timeline || timeline == 0 || life.timeline == 0;
  std::optional<std::int64_t> kept;
  if (!primary && same_timeline) {
    // The job has only read its standby, so a recovery may be long past.
    kept = everything;
  } else if (life.recovered_to && wal) {
    kept = *life.recovered_to;
  } else if (same_timeline && same_stats) {
    // A clean stop ends with a checkpoint, so an earlier one shows that an old copy was started.
    kept = wal ? server.checkpoint.value_or(everything) : everything;
  }
  if (wal && kept >= *wal) kept = everything;
  if (kept && kept != everything) return {Kind::restarted, *kept, true};
  return {Kind::restarted, has_shrunk ? 0 : kept.value_or(0), has_shrunk};
}

void ServerHistory::adopt(const ServerState& server, bool went_back) {
  if (!is_of(server)) {
    *this = {.is_known = true, .witnesses = witnesses, .first_row = first_row, .reset_to = reset_to};
    for (Witness& witness : witnesses) witness.was_read = false;
  }
  if (needs_details(server)) primary = server.life;
  if (!server.system.empty()) system = server.system;
  timeline = server.standby ? std::max(timeline, server.life.timeline) : server.life.timeline;
  last_started = server.life.started;
  if (!went_back && xmax != 0) return;
  xmax = server.xmax;
  wal = server.wal;
  // The log goes on from the fork, so a witness's old place in it would be reached again by other commits.
  for (Witness& witness : witnesses) witness.wal = std::min(witness.wal, wal);
}

void ServerHistory::note_read(const ServerState& server) {
  xmax = std::max(xmax, server.xmax);
  wal = server.wal ? std::max(wal, server.wal) : std::nullopt;
}

std::vector<Witness> ServerHistory::samples() const {
  std::vector<Witness> all = witnesses;
  if (first_row) all.insert(all.begin(), *first_row);
  return all;
}

void ServerHistory::add_witness(Witness witness) {
  if (witness.position.values.empty()) return;
  const std::int64_t rows = witness.rows += witnesses.empty() ? 0 : witnesses.back().rows;
  witnesses.push_back(std::move(witness));
  // A loss of some rows makes the job repeat at most about three times as many, or one page.
  for (std::size_t index = witnesses.size() - 1; index-- > 1;) {
    Witness& later = witnesses[index + 1];
    if (later.rows - witnesses[index - 1].rows > 3 * (rows - later.rows)) continue;
    later.lowest.insert(later.lowest.end(), witnesses[index].lowest.begin(), witnesses[index].lowest.end());
    witnesses.erase(witnesses.begin() + static_cast<std::ptrdiff_t>(index));
  }
}

bool ServerHistory::is_contradicted_by(const std::vector<std::vector<RowSighting>>& found,
                                       bool same_columns) const {
  for (std::size_t index = 0; index < witnesses.size(); ++index) {
    const Witness& witness = witnesses[index];
    if (found[index].size() != 1 || witness.latest.xmin.empty() || found[index][0].xmin.empty()) continue;
    const RowSighting& row = found[index][0];
    // An edit would have given the row an id that had not ended yet.
    if (row.xmin == witness.latest.xmin ? same_columns && row.hash != witness.latest.hash
                                        : had_ended_before(row.xmin, witness.horizon)) {
      return true;
    }
  }
  return false;
}

std::size_t ServerHistory::count_survivors(const std::vector<std::vector<RowSighting>>& found,
                                           std::int64_t kept_wal) const {
  if (kept_wal == everything) return witnesses.size();
  const auto is_intact = [&](std::size_t index) { return witnesses[index].is_among(found[index]); };
  std::size_t count = 0;
  while (count < witnesses.size() && witnesses[count].wal.value_or(everything) <= kept_wal) ++count;
  // A row that was taken out of order may be older than the witnesses before it, so it vouches for none.
  for (std::size_t index = witnesses.size(); count == 0 && index > 0; --index) {
    if (!witnesses[index - 1].frontier && is_intact(index - 1)) count = index;
  }
  while (count < witnesses.size() && is_intact(count)) ++count;
  return count;
}

}  // namespace rowcall
