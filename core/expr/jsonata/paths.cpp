#include <fmt/core.h>

#include <cmath>
#include <numeric>
#include <span>

#include "core/expr/jsonata/evaluator.hpp"

namespace rowcall::jsonata {
namespace {

bool is_variable(const Node& node) {
  return node.form == Form::variable || node.form == Form::input || node.form == Form::root ||
         node.form == Form::old_data || node.form == Form::new_data;
}

// The place that an index means among `size` items; a negative one counts from the end.
double place_of(const Value& index, std::size_t size) {
  const double place = std::floor(index.real());
  return place < 0 ? place + static_cast<double>(size) : place;
}

void flatten(const Value& value, ArrayBuilder& out, Budget& budget) {
  if (!value.is(Kind::array)) return out.push(value);
  const Budget::Level level(budget);
  value.each([&](const Value& item) { flatten(item, out, budget); });
}

void gather_descendants(const Value& value, ArrayBuilder& out, Budget& budget) {
  const Budget::Level level(budget);
  if (!value.is(Kind::array)) out.append(value);
  if (!value.is(Kind::array) && !value.is(Kind::object)) return;
  for (std::size_t index = 0; index < value.size(); ++index) gather_descendants(value.at(index), out, budget);
}

// std::stable_sort may run out of bounds when an expression's answers contradict each other.
template <typename GoesAfter>
void merge_sort(std::span<std::size_t> order, const GoesAfter& goes_after) {
  if (order.size() < 2) return;
  const std::size_t middle = order.size() / 2;
  merge_sort(order.first(middle), goes_after);
  merge_sort(order.subspan(middle), goes_after);
  const std::vector<std::size_t> left(order.begin(), order.begin() + static_cast<std::ptrdiff_t>(middle));
  for (std::size_t taken = 0, right = middle, out = 0; taken < middle; ++out) {
    const bool from_right = right < order.size() && goes_after(left[taken], order[right]);
    order[out] = from_right ? order[right++] : left[taken++];
  }
}

}  // namespace

Value sorted(const Value& items, Budget& budget,
             const std::function<bool(std::size_t, std::size_t)>& goes_after) {
  budget.spend(items.size() * 4 * sizeof(std::size_t));
  std::vector<std::size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  merge_sort(std::span(order), [&](std::size_t left, std::size_t right) {
    budget.step();
    return goes_after(left, right);
  });
  ArrayBuilder result(budget);
  for (const std::size_t index : order) result.push(items.at(index));
  return result.array();
}

// Most paths are names that lead from object to object, and need no sequences. Nothing if this one does.
std::optional<Value> Evaluator::direct_path(const Node& node, const Value& input, Frame& frame) {
  if (node.keep_singleton) return std::nullopt;
  Value current = input;
  for (const Node* next : node.operands) {
    if (!next->is_bare() || current.is(Kind::array)) return std::nullopt;
    if (next->form == Form::name) {
      current = current.member(next->text);
    } else if (is_variable(*next) && next == node.operands[0]) {
      current = evaluate(*next, input, frame);
    } else {
      return std::nullopt;
    }
  }
  if (current.marks.sequence) return std::nullopt;
  return current;
}

Value Evaluator::path(const Node& node, const Value& input, Frame& frame) {
  if (auto direct = direct_path(node, input, frame)) return std::move(*direct);
  const Node* first = node.operands[0];
  Value items = input.is(Kind::array) && !is_variable(*first) ? input : sequence_of(input, budget_);
  for (const Node* next : node.operands) {
    if (next == first && next->constructed) {
      items = evaluate(*next, items, frame);
      if (!items.exists()) return {};
      if (!items.is(Kind::array)) items = sequence_of(items, budget_);
    } else if (next->form == Form::sort) {
      items = filter(next->step_filters, sort(*next, items, frame), frame);
    } else {
      items = step(*next, items, frame, next == node.operands.back());
    }
    if (items.size() == 0) break;
  }
  if (node.keep_singleton) {
    if (items.marks.constructed && !items.marks.sequence) items = sequence_of(items, budget_);
    items.marks.keep_singleton = true;
  }
  return items;
}

Value Evaluator::step(const Node& node, const Value& inputs, Frame& frame, bool last) {
  ArrayBuilder flat(budget_);
  const auto add = [&](const Value& result) {
    result.marks.constructed ? flat.push(result) : flat.append(result);
  };
  // The first result is held back: an array that is the last step's only result stays as it is.
  Value only;
  std::size_t results = 0;
  inputs.each([&](const Value& input) {
    Value result = filter(node.step_filters, evaluate(node, input, frame), frame);
    if (!result.exists()) return;
    if (++results == 1) {
      only = std::move(result);
      return;
    }
    if (results == 2) add(only);
    add(result);
  });
  if (results == 1) {
    if (last && only.is(Kind::array) && !only.marks.sequence) return only;
    add(only);
  }
  return flat.sequence();
}

Value Evaluator::filter(const std::vector<Node*>& tests, Value value, Frame& frame) {
  for (const Node* test : tests) {
    value = select(*test, value.is(Kind::array) ? value : sequence_of(value, budget_), frame);
  }
  return value;
}

Value Evaluator::select(const Node& test, const Value& items, Frame& frame) {
  ArrayBuilder kept(budget_);
  const std::size_t size = items.size();
  if (test.form == Form::literal && test.literal.type() == Json::Type::number) {
    const double place = place_of(test.literal, size);
    Value item =
        place >= 0 && place < static_cast<double>(size) ? items.at(static_cast<std::size_t>(place)) : Value();
    if (item.is(Kind::array)) return item;
    kept.append(item);
    return kept.sequence();
  }
  for (std::size_t index = 0; index < size; ++index) {
    const Value item = items.at(index);
    const Value verdict = evaluate(test, item, frame);
    if (!item.exists()) continue;
    if (verdict.is(Kind::number) || is_array_of(verdict, Kind::number)) {
      verdict.each([&](const Value& wanted) {
        budget_.step();
        if (place_of(wanted, size) == static_cast<double>(index)) kept.push(item);
      });
    } else if (is_true(verdict, budget_)) {
      kept.push(item);
    }
  }
  return kept.sequence();
}

Value Evaluator::sort(const Node& node, const Value& items, Frame& frame) {
  if (items.size() < 2) return items;
  const std::size_t terms = node.operands.size();
  ArrayBuilder all_keys(budget_);
  items.each([&](const Value& item) {
    for (const Node* term : node.operands) all_keys.push(evaluate(*term, item, frame));
  });
  const Value keys = all_keys.array();
  position_ = node.position;
  return sorted(items, budget_, [&](std::size_t left, std::size_t right) {
    for (std::size_t term = 0; term < terms; ++term) {
      const Value first = keys.at(left * terms + term);
      const Value second = keys.at(right * terms + term);
      // An item without the key goes last, in either direction.
      if (first.exists() != second.exists()) return second.exists();
      const int sign = first.exists() ? compare(first, second) : 0;
      if (sign != 0) return (sign > 0) != node.operands[term]->descending;
    }
    return false;
  });
}

Value Evaluator::group(const Node& node, const Value& input, Frame& frame) {
  struct Group {
    Value key;
    std::size_t pair;
    std::vector<Value> items;
  };
  std::vector<Group> groups;
  std::unordered_map<std::string_view, std::size_t> places;
  const auto sort_in = [&](const Value& item) {
    for (std::size_t pair = 0; pair < node.operands.size(); pair += 2) {
      const Value key = evaluate(*node.operands[pair], item, frame);
      if (!key.exists()) continue;
      position_ = node.operands[pair]->position;
      if (!key.is(Kind::string))
        throw Error(fmt::format("a key must be a string, not {}", describe(key.kind())));
      const auto [place, added] = places.try_emplace(key.string(), groups.size());
      budget_.spend(2 * (added ? sizeof(Group) : sizeof(Value)));
      if (added) groups.push_back({key, pair, {}});
      if (groups[place->second].pair != pair) throw Error("this key is already in the object");
      groups[place->second].items.push_back(item);
    }
  };
  if (input.is(Kind::array) && input.size() == 0) sort_in(Value());
  input.each(sort_in);

  ObjectBuilder object(budget_);
  for (const Group& each : groups) {
    Value items = each.items[0];
    if (each.items.size() > 1) {
      ArrayBuilder joined(budget_);
      for (const Value& item : each.items) joined.append(item);
      items = joined.array();
    }
    object.set(each.key.string(), evaluate(*node.operands[each.pair + 1], items, frame));
  }
  return object.object();
}

Value Evaluator::wildcard(const Value& input) {
  const Value parent = input.marks.wraps_input ? input.at(0) : input;
  if (!parent.is(Kind::object) && !parent.is(Kind::array)) return {};
  ArrayBuilder found(budget_);
  bool saw_array = false;
  for (std::size_t index = 0; index < parent.size(); ++index) {
    const Value child = parent.at(index);
    saw_array = saw_array || child.is(Kind::array);
    flatten(child, found, budget_);
  }
  return saw_array ? found.array() : found.sequence();
}

Value Evaluator::descendants(const Value& input) {
  ArrayBuilder found(budget_);
  gather_descendants(input, found, budget_);
  return found.sequence();
}

}  // namespace rowcall::jsonata
