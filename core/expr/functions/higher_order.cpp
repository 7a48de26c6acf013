#include <algorithm>

#include "core/expr/functions/library.hpp"

namespace rowcall::jsonata {
namespace {

// Calls a function with an item, its index or key, and the whole: as many of them as it takes.
Value visit(Evaluator& evaluator, const Value& function, const Value& all, std::size_t index) {
  const std::size_t arity = function.function().arity;
  Arguments offered;
  offered.reserve(3);
  offered.push_back(all.at(index));
  if (arity > 1) {
    offered.push_back(all.is(Kind::object) ? make_string(all.key(index), evaluator.budget())
                                           : count_value(index));
  }
  if (arity > 2) offered.push_back(all);
  return evaluator.apply(function.function(), std::move(offered));
}

bool passes(Evaluator& evaluator, const Arguments& arguments, std::size_t index) {
  return is_true(visit(evaluator, arguments[1], arguments[0], index), evaluator.budget());
}

Value map(Evaluator& evaluator, const Arguments& arguments) {
  ArrayBuilder results(evaluator.budget());
  for (std::size_t index = 0; index < arguments[0].size(); ++index) {
    Value result = visit(evaluator, arguments[1], arguments[0], index);
    if (result.exists()) results.push(std::move(result));
  }
  return results.sequence();
}

Value filter(Evaluator& evaluator, const Arguments& arguments) {
  ArrayBuilder kept(evaluator.budget());
  for (std::size_t index = 0; index < arguments[0].size(); ++index) {
    if (passes(evaluator, arguments, index)) kept.push(arguments[0].at(index));
  }
  return kept.sequence();
}

Value single(Evaluator& evaluator, const Arguments& arguments) {
  std::optional<Value> found;
  for (std::size_t index = 0; index < arguments[0].size(); ++index) {
    if (arguments[1].exists() && !passes(evaluator, arguments, index)) continue;
    if (found) throw Error("$single found more than one item");
    found = arguments[0].at(index);
  }
  if (!found) throw Error("$single found no item");
  return *found;
}

Value sift(Evaluator& evaluator, const Arguments& arguments) {
  ObjectBuilder kept(evaluator.budget());
  for (std::size_t index = 0; index < arguments[0].size(); ++index) {
    if (passes(evaluator, arguments, index)) kept.set(arguments[0].key(index), arguments[0].at(index));
  }
  const Value object = kept.object();
  return object.size() > 0 ? object : Value();
}

Value reduce(Evaluator& evaluator, const Arguments& arguments) {
  const Value& items = arguments[0];
  const Function& function = arguments[1].function();
  if (function.arity < 2) throw Error("the function given to $reduce must take at least two arguments");
  Value result = arguments[2];
  std::size_t index = 0;
  if (!result.exists() && items.size() > 0) result = items.at(index++);
  for (; index < items.size(); ++index) {
    Arguments offered{result, items.at(index), count_value(index), items};
    offered.resize(std::min(function.arity, offered.size()));
    result = evaluator.apply(function, std::move(offered));
  }
  return result;
}

Value sort(Evaluator& evaluator, const Arguments& arguments) {
  const Value& items = arguments[0];
  if (items.size() < 2) return items;
  return sorted(items, evaluator.budget(), [&](std::size_t left, std::size_t right) {
    if (!arguments[1].exists()) return compare(items.at(left), items.at(right)) > 0;
    return is_true(evaluator.apply(arguments[1].function(), {items.at(left), items.at(right)}),
                   evaluator.budget());
  });
}

}  // namespace

constexpr Family higher_order_functions{
    {"map", "a~ f!", map},        {"each", "o-~ f!", map},  {"filter", "a~ f!", filter},
    {"single", "a~ f!?", single}, {"sift", "o-~ f!", sift}, {"reduce", "a~ f! x?", reduce},
    {"sort", "a~ f!?", sort},
};

}  // namespace rowcall::jsonata
