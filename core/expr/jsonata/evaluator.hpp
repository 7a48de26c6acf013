#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/expr/jsonata/budget.hpp"
#include "core/expr/jsonata/syntax.hpp"
#include "core/expr/jsonata/value.hpp"
#include "core/time.hpp"

namespace rowcall::jsonata {

using Arguments = std::vector<Value>;

// The variables of one block or one call.
struct Frame {
  const Frame* outer = nullptr;
  std::vector<std::pair<std::string_view, Value>> variables;
};

// Exactly one of `lambda`, `builtin`, `regex` and `native` is set.
struct Function {
  std::size_t arity = 1;  // How many arguments $map and the like offer it.
  const Node* lambda = nullptr;
  const Frame* frame = nullptr;  // Where the lambda was written...
  Value input;                   // ...and what $ was there.
  const Builtin* builtin = nullptr;
  const Regex* regex = nullptr;
  std::function<Value(Arguments)> native;
};

// One evaluation. It throws Error without a place; position() then tells where it was.
class Evaluator {
 public:
  // `scope` is null outside an event.
  Evaluator(Value&& input, Scope* scope) : root_(std::move(input)), scope_(scope) {}

  Value run(const Node& top);
  std::size_t position() const { return position_; }

  // For the built-in functions. `context` stands in for a first argument that is left out.
  Value apply(const Function& function, Arguments arguments, const Value& context = Json());
  Value keep(Function function);
  Budget& budget() { return budget_; }
  // The same throughout one evaluation.
  Time time();

 private:
  class FrameMark;

  // evaluator.cpp
  Value evaluate(const Node& node, const Value& input, Frame& frame);
  Value evaluate_form(const Node& node, const Value& input, Frame& frame);
  Value variable(const Node& node, const Frame& frame);
  Value bind(const Node& node, const Value& input, Frame& frame);
  Value array(const Node& node, const Value& input, Frame& frame);
  Value operation(const Node& node, const Value& input, Frame& frame);
  bool holds(const Node& node, const Value& input, Frame& frame);
  const Node* branch(const Node& condition, const Value& input, Frame& frame);

  // paths.cpp
  Value path(const Node& node, const Value& input, Frame& frame);
  std::optional<Value> direct_path(const Node& node, const Value& input, Frame& frame);
  Value step(const Node& node, const Value& inputs, Frame& frame, bool last);
  Value filter(const std::vector<Node*>& tests, Value value, Frame& frame);
  Value select(const Node& test, const Value& items, Frame& frame);
  Value sort(const Node& node, const Value& items, Frame& frame);
  Value group(const Node& node, const Value& input, Frame& frame);
  Value wildcard(const Value& input);
  Value descendants(const Value& input);

  // calls.cpp
  Frame& new_frame(const Frame* outer);
  Value block(const Node& node, const Value& input, Frame& frame);
  Value closure(const Node& node, const Value& input, const Frame& frame);
  Value call(const Node& node, const Value& input, Frame& frame, Arguments arguments = {});
  const Function& prepare_call(const Node& node, const Value& input, Frame& frame, Arguments& arguments);
  Value chain(const Node& node, const Value& input, Frame& frame);
  Value apply_lambda(const Function& first, Arguments arguments);
  const Node* tail_of(const Node& body, const Value& input, Frame*& frame);

  Value root_;
  Scope* scope_;
  Budget budget_;
  std::size_t position_ = 0;
  std::optional<Time> time_;
  // Closures and frames point at each other, so neither owns the other.
  std::vector<std::unique_ptr<Frame>> frames_;
  std::vector<std::unique_ptr<Function>> functions_;
  std::size_t closures_made_ = 0;
};

// The items of an array, in the order that `goes_after` gives to their indexes. Stable.
Value sorted(const Value& items, Budget& budget,
             const std::function<bool(std::size_t, std::size_t)>& goes_after);

}  // namespace rowcall::jsonata
