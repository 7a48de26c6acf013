#include "sinks/lua/entity.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <optional>

namespace rowcall::lua {
namespace {

// A crash repeats the last try, so older events need not be recognised.
constexpr std::int64_t recognised_span = 2000;
constexpr std::size_t usual_head_size = 64;

bool is_date(std::string_view text) {
  return text.size() >= 10 && text[4] == '-' && text[7] == '-' && text.find_first_not_of("0123456789-") >= 10;
}

// Nothing where the order depends on a collation, which only the server knows.
std::optional<int> compare_texts(std::string_view left, std::string_view right) {
  const auto [one, other] = std::ranges::mismatch(left, right);
  if (one == left.end() || other == right.end() || (is_date(left) && is_date(right)))
    return left.compare(right);
  for (const auto is_of_kind : {isdigit, islower, isupper}) {
    if (is_of_kind(static_cast<unsigned char>(*one)) != 0 &&
        is_of_kind(static_cast<unsigned char>(*other)) != 0) {
      return left.compare(right);
    }
  }
  return std::nullopt;
}

std::optional<int> compare_cells(const Json& left_row, const Json& right_row, const std::string& column) {
  const Json* left = left_row.find(column);
  const Json* right = right_row.find(column);
  if (left == nullptr || right == nullptr || left->type() != right->type()) return std::nullopt;
  if (left->type() == Json::Type::number) return compare_numbers(*left, *right);
  if (left->type() == Json::Type::string) return compare_texts(left->as_string(), right->as_string());
  return std::nullopt;
}

std::optional<int> compare_rows(const Json& left, const Json& right, const Origin& origin) {
  auto order = compare_cells(left, right, origin.cursor);
  for (const auto& column : origin.key) {
    if (order == 0) order = compare_cells(left, right, column);
  }
  return order;
}

// No text from PostgreSQL holds a NUL.
std::string key_of_state(const StateOwner& owner) {
  if (owner.generation.empty() && owner.state_id.empty()) return owner.rule;
  return owner.rule + '\0' + owner.generation + '\0' + owner.state_id;
}

}  // namespace

// Two lines: [epoch, highest, [how far below it each recent number is], {rule: state}], then the row.
Entity::Entity(std::string_view saved) {
  const auto end_of_head = saved.find('\n');
  const Json head = Json::parse(saved.substr(0, end_of_head));
  epoch_ = static_cast<std::uint64_t>(head.items().at(0).as_int().value_or(0));
  highest_ = head.items().at(1).as_int().value_or(-1);
  for (const auto& distance : head.items().at(2).items())
    earlier_.push_back(highest_ - distance.as_int().value_or(0));
  for (const auto& [rule, state] : head.items().at(3).members()) states_.emplace(rule, state);
  prev_text_ = saved.substr(end_of_head + 1);
  prev_ = Json::parse(prev_text_);
}

std::string Entity::save() const {
  std::string text;
  text.reserve(usual_head_size + prev_text_.size());
  const auto add = [&](std::int64_t number) {
    const fmt::format_int digits(number);
    if (text.back() != '[') text += ',';
    text.append(digits.data(), digits.size());
  };
  text += '[';
  add(static_cast<std::int64_t>(epoch_));
  add(highest_);
  text += ",[";
  for (const auto number : earlier_) {
    if (highest_ - number < recognised_span) add(highest_ - number);
  }
  for (const auto number : fresh_) add(highest_ - number);
  text += "],";
  text += states_.empty() ? "{}" : Json(Json::Object(states_.begin(), states_.end())).dump();
  text += "]\n";
  text += prev_.is_null() ? std::string_view("null") : prev_text_;
  return text;
}

Entity::Recency Entity::recency_of(const Event& event, const Json& row) const {
  if (is_past(event)) {
    return std::ranges::find(earlier_, event.id.number) != earlier_.end() ? Recency::repeated : Recency::late;
  }
  if (event.kind != EventKind::insert || event.entity.empty()) return Recency::newest;
  if (highest_ < gone_back_at_ && event.id.number >= gone_back_at_) return Recency::newest;
  const auto order = compare_rows(row, prev_, *event.origin);
  const bool read_again = event.id.was_reset_since(epoch_) && event.source == EventSource::records;
  if (order && *order < 0) return read_again ? Recency::replayed : Recency::late;
  return read_again && row == prev_ ? Recency::replayed : Recency::newest;
}

FireInput Entity::input_of(const Event& event, const Json& row, Recency recency) const {
  return input_with(event, row, event.entity.empty() ? Json() : recency == Recency::newest ? prev_ : row);
}

FireInput Entity::input_with(const Event& event, const Json& row, const Json& prev) {
  if (event.kind == EventKind::import || event.kind == EventKind::schedule)
    return {row, {}, name_of(event.kind)};
  return {row, prev, event.kind == EventKind::remove ? "delete" : prev.is_null() ? "insert" : "update"};
}

void Entity::note_seen(std::int64_t number) {
  changed_ = true;
  highest_ = std::max(highest_, number);
  fresh_.push_back(number);
}

void Entity::see(const Event& event, const Json& row, Recency recency) {
  note_seen(event.id.number);
  if (recency != Recency::newest || event.entity.empty()) return;
  // A row that was handed in is not in the table, and would make the real ones look late.
  if (event.source != EventSource::records && !event.origin->table.empty()) return;
  prev_ = event.kind == EventKind::remove ? Json() : row;
  prev_text_ = event.row;
  epoch_ = event.id.epoch;
}

const Json& Entity::state(const StateOwner& owner) const {
  static const Json empty;
  if (states_.empty()) return empty;
  auto found = states_.find(key_of_state(owner));
  // The rules table may have gained `state_id` since.
  if (found == states_.end()) found = states_.find(key_of_state({owner.rule, owner.generation, ""}));
  return found != states_.end() ? found->second : empty;
}

void Entity::set_state(const StateOwner& owner, Json state) {
  changed_ = true;
  states_.erase(states_.lower_bound(owner.rule), states_.lower_bound(owner.rule + '\1'));
  if (!state.is_null()) states_.emplace(key_of_state(owner), std::move(state));
}

}  // namespace rowcall::lua
