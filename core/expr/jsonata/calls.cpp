#include <fmt/core.h>

#include "core/expr/functions/library.hpp"
#include "core/expr/jsonata/evaluator.hpp"

namespace rowcall::jsonata {
namespace {

const Function& callable(const Value& value) {
  if (!value.is(Kind::function)) throw Error(fmt::format("{} cannot be called", describe(value.kind())));
  return value.function();
}

}  // namespace

// Frees the frames made since it was set, unless a closure may still need them.
class Evaluator::FrameMark {
 public:
  explicit FrameMark(Evaluator& owner)
      : owner_(owner), frames_(owner.frames_.size()), closures_(owner.closures_made_) {}
  FrameMark(const FrameMark&) = delete;

  ~FrameMark() {
    if (owner_.closures_made_ == closures_) owner_.frames_.resize(frames_);
  }

 private:
  Evaluator& owner_;
  std::size_t frames_;
  std::size_t closures_;
};

Frame& Evaluator::new_frame(const Frame* outer) {
  budget_.spend(sizeof(Frame) + sizeof(Value));
  return *frames_.emplace_back(std::make_unique<Frame>(Frame{outer}));
}

Value Evaluator::keep(Function function) {
  budget_.spend(sizeof(Function));
  return Value(functions_.emplace_back(std::make_unique<Function>(std::move(function))).get());
}

Value Evaluator::block(const Node& node, const Value& input, Frame& frame) {
  const FrameMark mark(*this);
  Frame& inner = new_frame(&frame);
  Value result;
  for (const Node* expression : node.operands) result = evaluate(*expression, input, inner);
  return result;
}

Value Evaluator::closure(const Node& node, const Value& input, const Frame& frame) {
  if (node.regex) return keep({.regex = &*node.regex});
  ++closures_made_;
  return keep({.arity = node.parameters.size(), .lambda = &node, .frame = &frame, .input = input});
}

const Function& Evaluator::prepare_call(const Node& node, const Value& input, Frame& frame,
                                        Arguments& arguments) {
  const Value function = evaluate(*node.operands[0], input, frame);
  for (std::size_t index = 1; index < node.operands.size(); ++index) {
    arguments.push_back(evaluate(*node.operands[index], input, frame));
  }
  position_ = node.position;
  return callable(function);
}

Value Evaluator::call(const Node& node, const Value& input, Frame& frame, Arguments arguments) {
  const Function& function = prepare_call(node, input, frame, arguments);
  return apply(function, std::move(arguments), input);
}

Value Evaluator::chain(const Node& node, const Value& input, Frame& frame) {
  const Value left = evaluate(*node.operands[0], input, frame);
  const Node& right = *node.operands[1];
  if (right.chained) return filter(right.filters, call(right, input, frame, {left}), frame);
  const Value next = evaluate(right, input, frame);
  position_ = node.position;
  const Function* second = &callable(next);
  if (!left.is(Kind::function)) return apply(*second, {left});
  return keep({.native = [this, first = &left.function(), second](Arguments arguments) {
    arguments.resize(1);
    return apply(*second, {apply(*first, std::move(arguments))});
  }});
}

Value Evaluator::apply(const Function& function, Arguments arguments, const Value& context) {
  const Budget::Level level(budget_);
  const std::size_t caller = position_;
  Value result;
  if (function.lambda != nullptr) {
    result = apply_lambda(function, std::move(arguments));
  } else if (function.builtin != nullptr) {
    result = function.builtin->call(*this, arguments, context);
  } else if (function.regex != nullptr) {
    if (!arguments.empty()) result = apply_regex(*this, *function.regex, arguments[0]);
  } else {
    result = function.native(std::move(arguments));
  }
  position_ = caller;
  return result;
}

// Runs a lambda's body up to the expression that gives its result; null if it gives none.
const Node* Evaluator::tail_of(const Node& body, const Value& input, Frame*& frame) {
  const Node* node = &body;
  while (node != nullptr && node->is_bare()) {
    if (node->form == Form::condition) {
      node = branch(*node, input, *frame);
    } else if (node->form == Form::block && !node->operands.empty()) {
      frame = &new_frame(frame);
      for (std::size_t index = 0; index + 1 < node->operands.size(); ++index) {
        evaluate(*node->operands[index], input, *frame);
      }
      node = node->operands.back();
    } else {
      break;
    }
  }
  return node;
}

// A call in the last place continues this loop, so tail recursion takes no stack.
Value Evaluator::apply_lambda(const Function& first, Arguments arguments) {
  for (const Function* function = &first;;) {
    const FrameMark mark(*this);
    const Value& input = function->input;
    const auto& parameters = function->lambda->parameters;
    Frame* frame = &new_frame(function->frame);
    arguments.resize(parameters.size());
    for (std::size_t index = parameters.size(); index-- > 0;) {
      frame->variables.emplace_back(parameters[index], std::move(arguments[index]));
    }
    budget_.spend(parameters.size() * sizeof(Value));

    const Node* tail = tail_of(*function->lambda->operands[0], input, frame);
    if (tail == nullptr) return {};
    if (tail->form != Form::call || !tail->is_bare()) return evaluate(*tail, input, *frame);
    arguments.clear();
    function = &prepare_call(*tail, input, *frame, arguments);
    if (function->lambda == nullptr) return apply(*function, std::move(arguments), input);
  }
}

}  // namespace rowcall::jsonata
