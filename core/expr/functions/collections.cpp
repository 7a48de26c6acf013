#include <algorithm>
#include <unordered_set>

#include "core/expr/functions/library.hpp"

namespace rowcall::jsonata {
namespace {

Value count(Evaluator&, const Arguments& arguments) {
  return count_value(arguments[0].exists() ? arguments[0].size() : 0);
}

Value append(Evaluator& evaluator, const Arguments& arguments) {
  if (!arguments[0].exists()) return arguments[1];
  if (!arguments[1].exists()) return arguments[0];
  ArrayBuilder items(evaluator.budget());
  for (const Value& part : arguments) items.append(part);
  return items.array();
}

Value reverse(Evaluator& evaluator, const Arguments& arguments) {
  if (arguments[0].size() < 2) return arguments[0];
  ArrayBuilder items(evaluator.budget());
  for (std::size_t index = arguments[0].size(); index-- > 0;) items.push(arguments[0].at(index));
  return items.array();
}

// The same for equal values, whatever the order of their members.
std::size_t hash_of(const Value& value, Budget& budget) {
  const Budget::Level level(budget);
  if (value.is(Kind::string)) return std::hash<std::string>()(value.string());
  if (value.is(Kind::number)) return std::hash<double>()(value.real());
  auto hash = static_cast<std::size_t>(value.kind());
  if (value.is(Kind::array) || value.is(Kind::object)) {
    for (std::size_t index = 0; index < value.size(); ++index) hash += hash_of(value.at(index), budget);
  }
  return hash;
}

Value distinct(Evaluator& evaluator, const Arguments& arguments) {
  const Value& items = arguments[0];
  if (!items.is(Kind::array) || items.size() < 2) return items;
  Budget& budget = evaluator.budget();
  ArrayBuilder kept(budget);
  std::unordered_multimap<std::size_t, Value> seen;
  items.each([&](const Value& item) {
    const std::size_t hash = hash_of(item, budget);
    const auto [first, last] = seen.equal_range(hash);
    if (std::any_of(first, last, [&](const auto& other) { return equal(item, other.second, budget); }))
      return;
    budget.spend(2 * sizeof(Value));
    seen.emplace(hash, item);
    kept.push(item);
  });
  return items.marks.sequence ? kept.sequence() : kept.array();
}

Value zip(Evaluator& evaluator, const Arguments& arguments) {
  std::size_t shortest = SIZE_MAX;
  for (const Value& array : arguments) shortest = std::min(shortest, array.exists() ? array.size() : 0);
  ArrayBuilder tuples(evaluator.budget());
  for (std::size_t index = 0; index < shortest; ++index) {
    ArrayBuilder tuple(evaluator.budget());
    for (const Value& array : arguments) tuple.push(array.at(index));
    tuples.push(tuple.array());
  }
  return tuples.array();
}

// Calls `visit` for the value, or for every item of it at any depth of arrays.
template <typename Visit>
void each_leaf(const Value& value, Budget& budget, const Visit& visit) {
  const Budget::Level level(budget);
  if (!value.is(Kind::array)) return visit(value);
  value.each([&](const Value& item) { each_leaf(item, budget, visit); });
}

Value keys(Evaluator& evaluator, const Arguments& arguments) {
  Budget& budget = evaluator.budget();
  ArrayBuilder names(budget);
  std::unordered_set<std::string> seen;
  each_leaf(arguments[0], budget, [&](const Value& item) {
    for (std::size_t index = 0; item.is(Kind::object) && index < item.size(); ++index) {
      if (seen.insert(item.key(index)).second) names.push(make_string(item.key(index), budget));
    }
  });
  return names.sequence();
}

Value look_up(Evaluator& evaluator, const Arguments& arguments) {
  return lookup(arguments[0], arguments[1].string(), evaluator.budget());
}

Value spread(Evaluator& evaluator, const Arguments& arguments) {
  const Value& value = arguments[0];
  if (!value.is(Kind::array) && !value.is(Kind::object)) return value;
  Budget& budget = evaluator.budget();
  ArrayBuilder parts(budget);
  each_leaf(value, budget, [&](const Value& item) {
    if (!item.is(Kind::object)) return parts.append(item);
    for (std::size_t index = 0; index < item.size(); ++index) {
      ObjectBuilder part(budget);
      part.set(item.key(index), item.at(index));
      parts.push(part.object());
    }
  });
  return value.is(Kind::array) && value.size() > 0 ? parts.array() : parts.sequence();
}

Value merge(Evaluator& evaluator, const Arguments& arguments) {
  ObjectBuilder merged(evaluator.budget());
  arguments[0].each([&](const Value& item) {
    for (std::size_t index = 0; index < item.size(); ++index) merged.set(item.key(index), item.at(index));
  });
  return merged.object();
}

}  // namespace

constexpr Family collection_functions{
    {"count", "a", count},        {"append", "x x", append}, {"reverse", "a~", reverse},
    {"distinct", "x", distinct},  {"zip", "a+", zip},        {"keys", "x-", keys},
    {"lookup", "x- s~", look_up}, {"spread", "x-", spread},  {"merge", "ao~", merge},
};

}  // namespace rowcall::jsonata
