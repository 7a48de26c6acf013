#include "core/expr/jsonata/evaluator.hpp"

#include <fmt/core.h>

#include "core/expr/functions/library.hpp"
#include "core/expr/jsonata/arithmetic.hpp"

namespace rowcall::jsonata {
namespace {

constexpr std::int64_t max_range = 10'000'000;

void require_number(const Value& value, const Node& node) {
  if (value.exists() && !value.is(Kind::number)) {
    throw Error(fmt::format("{} needs numbers, not {}", node.text, describe(value.kind())),
                value.is(Kind::string) ? "& joins strings, and $number() reads a number from one" : "");
  }
}

Value range(const Node& node, const Value& first, const Value& last) {
  const auto bound = [&](const Value& value) -> std::int64_t {
    require_number(value, node);
    if (!value.exists()) return 0;
    if (const auto integer = value.scalar().as_int()) return *integer;
    throw Error("a range needs whole numbers");
  };
  const std::int64_t from = bound(first);
  const std::int64_t to = bound(last);
  if (!first.exists() || !last.exists() || from > to) return Value::range(0, 0);
  std::int64_t span = 0;
  if (__builtin_sub_overflow(to, from, &span) || span >= max_range) {
    throw Error(fmt::format("a range can have at most {} numbers", max_range));
  }
  return Value::range(from, span + 1);
}

Value order(Form form, const Value& left, const Value& right) {
  if (!left.exists() || !right.exists()) {
    const Value& other = left.exists() ? left : right;
    if (!other.exists() || other.is(Kind::number) || other.is(Kind::string)) return {};
  }
  const int sign = compare(left, right);
  if (sign == 0) return Json(form == Form::less_or_equal || form == Form::greater_or_equal);
  return Json((sign < 0) == (form == Form::less || form == Form::less_or_equal));
}

Value operate(const Node& node, const Value& left, const Value& right, Budget& budget) {
  const bool both_exist = left.exists() && right.exists();
  switch (node.form) {
    case Form::equal:
    case Form::not_equal:
      return Json(both_exist && equal(left, right, budget) == (node.form == Form::equal));
    case Form::arithmetic:
      require_number(left, node);
      require_number(right, node);
      return both_exist ? Value(calculate(node.text[0], left.scalar(), right.scalar())) : Value();
    case Form::concatenation:
      return make_string(to_text(left, budget) + to_text(right, budget), budget);
    case Form::in: {
      bool found = false;
      if (both_exist) right.each([&](const Value& item) { found = found || equal(left, item, budget); });
      return Json(found);
    }
    case Form::range:
      return range(node, left, right);
    default:
      return order(node.form, left, right);
  }
}

}  // namespace

Value Evaluator::run(const Node& top) {
  Frame frame;
  position_ = top.position;
  if (!root_.is(Kind::array)) return evaluate(top, root_, frame);
  Value input = sequence_of(root_, budget_);
  input.marks.wraps_input = true;
  return evaluate(top, input, frame);
}

Time Evaluator::time() {
  if (!time_) time_ = now();
  return *time_;
}

Value Evaluator::evaluate(const Node& node, const Value& input, Frame& frame) {
  const Budget::Level level(budget_);
  Value result = evaluate_form(node, input, frame);
  if (!node.filters.empty()) result = filter(node.filters, std::move(result), frame);
  if (node.grouping != nullptr) result = group(*node.grouping, result, frame);
  if (result.marks.sequence) {
    result.marks.keep_singleton = result.marks.keep_singleton || node.keep_array;
    if (result.size() == 0) {
      result = Value();
    } else if (result.size() == 1 && !result.marks.keep_singleton) {
      result = result.at(0);
    }
  }
  return result;
}

Value Evaluator::evaluate_form(const Node& node, const Value& input, Frame& frame) {
  switch (node.form) {
    case Form::literal:
      return node.literal;
    case Form::name:
      return lookup(input, node.text, budget_);
    case Form::variable:
      return variable(node, frame);
    case Form::input:
      return input.marks.wraps_input ? input.at(0) : input;
    case Form::root:
      return root_;
    case Form::old_data:
      return scope_ != nullptr ? Value(*scope_, scope_->old_data_part()) : Value();
    case Form::new_data:
      return scope_ != nullptr ? Value(*scope_, scope_->new_data_part()) : Value();
    case Form::wildcard:
      return wildcard(input);
    case Form::descendants:
      return descendants(input);
    case Form::path:
      return path(node, input, frame);
    case Form::array:
      return array(node, input, frame);
    case Form::object:
      return group(node, input, frame);
    case Form::block:
      return block(node, input, frame);
    case Form::bind:
      return bind(node, input, frame);
    case Form::condition: {
      const Node* chosen = branch(node, input, frame);
      return chosen != nullptr ? evaluate(*chosen, input, frame) : Value();
    }
    case Form::regex:
    case Form::lambda:
      return closure(node, input, frame);
    case Form::call:
      return call(node, input, frame);
    case Form::chain:
      return chain(node, input, frame);
    case Form::conjunction:
      return Json(holds(*node.operands[0], input, frame) && holds(*node.operands[1], input, frame));
    case Form::disjunction:
      return Json(holds(*node.operands[0], input, frame) || holds(*node.operands[1], input, frame));
    default:
      return operation(node, input, frame);
  }
}

Value Evaluator::operation(const Node& node, const Value& input, Frame& frame) {
  Value left = evaluate(*node.operands[0], input, frame);
  if (node.form == Form::negation) {
    position_ = node.position;
    require_number(left, node);
    return left.exists() ? Value(negate(left.scalar())) : Value();
  }
  if (node.form == Form::if_missing && left.exists()) return left;
  if (node.form == Form::if_false && is_true(left, budget_)) return left;
  Value right = evaluate(*node.operands[1], input, frame);
  if (node.form == Form::if_missing || node.form == Form::if_false) return right;
  position_ = node.position;
  return operate(node, left, right, budget_);
}

bool Evaluator::holds(const Node& node, const Value& input, Frame& frame) {
  return is_true(evaluate(node, input, frame), budget_);
}

const Node* Evaluator::branch(const Node& condition, const Value& input, Frame& frame) {
  if (holds(*condition.operands[0], input, frame)) return condition.operands[1];
  return condition.operands.size() > 2 ? condition.operands[2] : nullptr;
}

Value Evaluator::variable(const Node& node, const Frame& frame) {
  for (const Frame* visible = &frame; visible != nullptr; visible = visible->outer) {
    for (const auto& [name, value] : visible->variables) {
      if (name == node.text) return value;
    }
  }
  if (node.builtin != nullptr) return Value(&node.builtin->function);
  if (!node.literal.is_null()) return Value(node.literal);  // It is $Vars.
  if (scope_ == nullptr) return {};
  if (node.text == "TriggerData") return {*scope_, scope_->trigger_data_part()};
  if (node.text == "Event") return {*scope_, Scope::Part::event};
  if (node.text == "context") return {*scope_, Scope::Part::context};
  for (const auto& [name, part] :
       {std::pair{"Related", Scope::Part::related}, std::pair{"Answer", Scope::Part::answer},
        std::pair{"Events", Scope::Part::events}}) {
    // A view of the scope is always an object, and these need not be.
    if (node.text == name && scope_->is_bound(part)) return Value(scope_->json(part));
  }
  return {};
}

Value Evaluator::bind(const Node& node, const Value& input, Frame& frame) {
  Value result = evaluate(*node.operands[0], input, frame);
  std::erase_if(frame.variables, [&](const auto& bound) { return bound.first == node.text; });
  frame.variables.emplace_back(node.text, result);
  return result;
}

Value Evaluator::array(const Node& node, const Value& input, Frame& frame) {
  Value result;
  if (node.operands.size() == 1 && node.operands[0]->form == Form::range) {
    result = evaluate(*node.operands[0], input, frame);
  } else {
    ArrayBuilder items(budget_);
    for (const Node* operand : node.operands) {
      Value item = evaluate(*operand, input, frame);
      if (operand->form == Form::array && item.exists()) {
        items.push(std::move(item));
      } else {
        items.append(item);
      }
    }
    result = items.array();
  }
  result.marks.constructed = node.constructed;
  return result;
}

}  // namespace rowcall::jsonata
