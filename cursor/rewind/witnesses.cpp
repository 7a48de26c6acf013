#include "cursor/rewind/witnesses.hpp"

#include <fmt/core.h>

namespace rowcall {

void Witnesses::note(const NewRows& rows, const std::optional<Position>& frontier) {
  if (!rows.lowest) return history_.add_witness({rows.last, rows.count});
  // A row that was out of order matters only if its value can be drawn again, which a random key cannot.
  if (are_times() || order_[0].type.name.name() == "uuid") return;
  // The job can go back no further than to the end of its old rows.
  if (rows.are_old) history_.witnesses.clear();
  history_.add_witness({rows.last, rows.count, {*rows.lowest}, frontier});
}

// A row that is edited often would never be found as it was, unless it is read again now and then.
bool Witnesses::are_stale() const {
  return std::chrono::abs(table_.reader.now() - history_.witnesses_read) > std::chrono::minutes(1);
}

std::string Witnesses::columns_hashed() const {
  return fmt::format("{} {}", table_.shape.catalog_version, table_.shape.columns.size());
}

bool Witnesses::need_reading(const ServerState& server) const {
  const std::vector<Witness>& all = history_.witnesses;
  if (std::ranges::count(all, false, &Witness::was_read) > 0) return true;
  return !all.empty() && all.back().horizon != server.xmin && are_stale();
}

std::string Witnesses::lowest_of(const std::vector<std::string>& values) const {
  const CursorOrder order = table_.reader.rank(order_[0], {values.begin(), values.end()});
  return *std::ranges::min_element(values, {},
                                   [&](const std::string& value) { return order.ranks.at(value); });
}

Sightings Witnesses::sight_all() const {
  std::vector<Position> positions(history_.witnesses.size());
  std::ranges::transform(history_.witnesses, positions.begin(), &Witness::position);
  ServerState server;
  return table_.reader.sight(order_, positions, server);
}

void Witnesses::read() {
  const bool reads_all = are_stale();
  std::vector<Witness*> wanted;
  std::vector<Position> positions;
  for (Witness& witness : history_.witnesses) {
    if (witness.lowest.size() > 1) witness.lowest = {lowest_of(witness.lowest)};
    if (reads_all || !witness.was_read) positions.push_back(wanted.emplace_back(&witness)->position);
  }
  ServerState server;
  const Sightings found = table_.reader.sight(order_, positions, server);
  history_.note_read(server);
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    Witness& witness = *wanted[index];
    if (!std::exchange(witness.was_read, true)) witness.wal = server.wal;
    if (found[index].empty()) continue;
    witness.latest = found[index][0];
    // Only a row that is alone at its position can show that it was replaced.
    if (found[index].size() > 1) witness.latest.xmin.clear();
    witness.horizon = server.xmin;
    if (witness.first_hash.empty()) witness.first_hash = witness.latest.hash;
  }
  if (!reads_all) return;
  history_.witnesses_read = table_.reader.now();
  history_.hashed_columns = columns_hashed();
}

}  // namespace rowcall
