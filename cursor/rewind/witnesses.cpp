#include "cursor/rewind/witnesses.hpp"

#include "cursor/compare/old_rows.hpp"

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

bool Witnesses::has_other_columns() const {
  return history_.hashed != names_of(table_.shape.columns) ||
         history_.hashed_types != types_of(table_.shape.columns);
}

bool Witnesses::need_reading(const ServerState& server) const {
  const std::vector<Witness>& all = history_.witnesses;
  if (std::ranges::count(all, false, &Witness::was_read) > 0) return true;
  return !all.empty() && ((all.back().horizon != server.xmin && are_stale()) || has_other_columns());
}

std::string Witnesses::lowest_of(const std::vector<std::string>& values) const {
  const CursorOrder order = table_.reader.rank(order_[0], {values.begin(), values.end()});
  return *std::ranges::min_element(values, {},
                                   [&](const std::string& value) { return order.ranks.at(value); });
}

Sightings Witnesses::sight(const std::vector<Witness>& witnesses) const {
  std::vector<Position> positions(witnesses.size());
  std::ranges::transform(witnesses, positions.begin(), &Witness::position);
  const TableShape& shape = table_.shape;
  const auto hashed = history_.hashed.empty() ? former_columns(shape, names_of(shape.columns))
                                              : former_columns(shape, history_.hashed, history_.hashed_types);
  ServerState server;
  return table_.reader.sight(order_, positions, hashed.value_or(std::vector<FormerColumn>()), server);
}

void Witnesses::forget_above(const CursorValue& value) {
  std::vector<CursorValue> values{value};
  for (const Witness& witness : history_.witnesses) {
    values.push_back(witness.position.first_value());
    if (witness.frontier) values.push_back(witness.frontier->first_value());
  }
  const CursorOrder order = table_.reader.rank(order_[0], values);
  std::erase_if(history_.witnesses,
                [&](const Witness& each) { return order.below(value, each.position.first_value()); });
  for (Witness& witness : history_.witnesses) {
    if (witness.frontier && order.below(value, witness.frontier->first_value()))
      witness.frontier = Position::at(value);
  }
  if (!table_.spec.keeps_copy) history_.add_witness({Position::at(value)});
}

void Witnesses::read() {
  const TableShape& shape = table_.shape;
  const bool is_rehashed = (!history_.witnesses.empty() || history_.first_row) && has_other_columns();
  const bool reads_all = is_rehashed || are_stale();
  if (!history_.first_row && !history_.witnesses.empty() && may_be_drawn_again()) {
    if (const CursorValue lowest = table_.reader.lowest_passing(order_[0], row_test::Meets()))
      history_.first_row = Witness{Position::at(lowest)};
  }
  std::vector<Witness*> wanted;
  std::vector<Position> positions;
  const auto want = [&](Witness& witness) {
    if (witness.lowest.size() > 1) witness.lowest = {lowest_of(witness.lowest)};
    if (reads_all || !witness.was_read) positions.push_back(wanted.emplace_back(&witness)->position);
  };
  std::ranges::for_each(history_.witnesses, want);
  if (history_.first_row) want(*history_.first_row);
  ServerState server;
  const Sightings found =
      table_.reader.sight(order_, positions, former_columns(shape, names_of(shape.columns)).value(), server);
  history_.note_read(server);
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    Witness& witness = *wanted[index];
    if (!std::exchange(witness.was_read, true)) witness.wal = server.wal;
    witness.is_gone = found[index].empty();
    if (witness.is_gone) continue;
    witness.latest = found[index][0];
    // Only a row that is alone at its position can show that it was replaced.
    if (found[index].size() > 1) witness.latest.xmin.clear();
    witness.horizon = server.xmin;
    if (witness.first_hash.empty() || is_rehashed) witness.first_hash = witness.latest.hash;
  }
  if (!reads_all) return;
  history_.witnesses_read = table_.reader.now();
  history_.hashed_columns = columns_hashed();
  if (history_.witnesses.empty() && !history_.first_row) return;
  history_.hashed = names_of(shape.columns);
  history_.hashed_types = types_of(shape.columns);
}

}  // namespace rowcall
