#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <tuple>

#include "core/expr/jsonata/syntax.hpp"

namespace rowcall::jsonata {
namespace {

// What a value is a part of, as far as the way to a row's columns goes.
enum class Holder { other, root, event, data, trigger, context, row, names_of_row, unknown };

// Follows each path from the variable or the input that it begins with, also into the functions that it
// calls.
class ColumnFinder {
 public:
  explicit ColumnFinder(const Node& top) {
    visit(top, Holder::root);
    while (!unvisited_.empty()) {
      const auto [lambda, place, holder] = unvisited_.back();
      unvisited_.pop_back();
      bound_[lambda->parameters[place]] = holder;
      visit(*lambda->operands[0], Holder::other);
      bound_[lambda->parameters[place]] = Holder::unknown;
    }
  }

  std::vector<std::string> names;
  std::vector<std::string> guarded;

 private:
  // A function, the place of one of its parameters, and what a call gives for that.
  using Argument = std::tuple<const Node*, std::size_t, Holder>;

  Holder visit(const Node& node, Holder input) {
    const Holder result = visit_bare(node, input);
    for (const Node* filter : node.filters) visit(*filter, result);
    for (const Node* filter : node.step_filters) visit(*filter, result);
    if (node.grouping == nullptr) return result;
    visit(*node.grouping, result);
    return Holder::other;
  }

  // A column that is NULL exists, so to ask for one in the row allows for a table that lacks it. In `changed`
  // or `oldData`, the same question is about the event.
  void note_guard(const Node& asked, Holder input) {
    std::vector<const Node*> steps{&asked};
    if (asked.form == Form::path) steps.assign(asked.operands.begin(), asked.operands.end());
    const bool is_in_row = steps[0]->form == Form::variable && steps[0]->text == "TriggerData";
    const Node& column = *steps[is_in_row && steps.size() > 1 ? 1 : 0];
    if (column.form == Form::name && (is_in_row || input == Holder::root)) guarded.push_back(column.text);
  }

  void note_guard_by_keys(const Node& name, const Node& list) {
    if (name.literal.type() == Json::Type::string && list.form == Form::call &&
        list.operands[0]->text == "keys" && list.operands.back()->text == "TriggerData")
      guarded.push_back(name.literal.as_string());
  }

  Holder member(Holder of, const std::string& name) {
    using enum Holder;
    if (name == "data" && (of == root || of == event || of == unknown)) return data;
    if (name == "trigger" && of == root) return trigger;
    if (of == context) return name == "body" ? event : context;
    if ((of == data || of == unknown) && (name == "newData" || name == "oldData" || name == "changed"))
      return row;
    if (of == trigger && (name == "record" || name == "old")) return row;
    if ((of == row || (of == root && name != "config")) && std::ranges::count(names, name) == 0)
      names.push_back(name);
    return other;
  }

  void note_texts(const Node& node) {
    if (node.literal.type() == Json::Type::string) member(Holder::row, node.literal.as_string());
    if (node.form != Form::array) return;
    for (const Node* item : node.operands) note_texts(*item);
  }

  Holder variable(const std::string& name) const {
    if (const auto bound = bound_.find(name); bound != bound_.end()) return bound->second;
    if (name == "TriggerData") return Holder::row;
    if (name == "Event" || name == "Events") return Holder::event;
    return name == "context" ? Holder::context : Holder::other;
  }

  Holder visit_bare(const Node& node, Holder input) {
    switch (node.form) {
      case Form::name:
        return member(input, node.text);
      case Form::variable:
        return variable(node.text);
      case Form::input:
        return input;
      case Form::root:
        return Holder::root;
      case Form::old_data:
      case Form::new_data:
        return Holder::row;
      case Form::path:
        for (const Node* step : node.operands) input = visit(*step, input);
        return input;
      case Form::bind:
        functions_[node.text] = lambda_of(*node.operands[0]);
        return bound_[node.text] = visit(*node.operands[0], input);
      case Form::call:
        if (node.operands[0]->text == "exists") note_guard(*node.operands.back(), input);
        return visit_call(node, input, node.chained ? std::optional(chained_) : std::nullopt);
      case Form::lambda:
        for (const std::string& parameter : node.parameters) bound_[parameter] = Holder::unknown;
        break;
      default:
        break;
    }
    return visit_operands(node, input);
  }

  const Node* lambda_of(const Node& node) const {
    if (node.form == Form::block && !node.operands.empty()) return lambda_of(*node.operands.back());
    const auto named = node.form == Form::variable ? functions_.find(node.text) : functions_.end();
    if (named != functions_.end()) return named->second;
    return node.form == Form::lambda ? &node : nullptr;
  }

  void pass(const Node& function, std::size_t place, Holder holder) {
    const Node* lambda = lambda_of(function);
    if (lambda == nullptr || place >= lambda->parameters.size() || holder == Holder::other) return;
    if (passed_.emplace(lambda, place, holder).second) unvisited_.emplace_back(lambda, place, holder);
  }

  Holder visit_call(const Node& call, Holder input, std::optional<Holder> chained) {
    const Node& function = *call.operands[0];
    visit(function, input);
    std::vector<Holder> arguments;
    if (chained) arguments.push_back(*chained);
    for (const Node* argument : std::span(call.operands).subspan(1))
      arguments.push_back(visit(*argument, input));
    for (std::size_t place = 0; place < arguments.size(); ++place) pass(function, place, arguments[place]);

    const Holder first = arguments.empty() ? Holder::other : arguments[0];
    const Node& last = *call.operands.back();
    const std::string& name = function.text;
    if (name == "lookup" && last.literal.type() == Json::Type::string)
      return member(first, last.literal.as_string());
    if (name == "keys" && first == Holder::row) return Holder::names_of_row;
    if ((name == "sift" || name == "each") && first == Holder::row) pass(last, 1, Holder::names_of_row);
    const bool selects = name == "filter" || name == "single";
    if (selects || name == "map") pass(last, 0, first);
    return selects ? first : Holder::other;
  }

  Holder visit_operands(const Node& node, Holder input) {
    // A chain of operators nests to the left, as deep as it is long.
    std::vector<const Node*> chain{&node};
    while (chain.back()->form >= Form::arithmetic && chain.back()->operands[0]->form >= Form::arithmetic &&
           chain.back()->operands[0]->is_bare())
      chain.push_back(chain.back()->operands[0]);
    std::vector<Holder> results;
    for (auto link = chain.rbegin(); link != chain.rend(); ++link) {
      const Form form = (*link)->form;
      if (form == Form::if_missing) note_guard(*(*link)->operands[0], input);
      if (form == Form::in) note_guard_by_keys(*(*link)->operands[0], *(*link)->operands[1]);
      for (const Node* operand : std::span((*link)->operands).subspan(link == chain.rbegin() ? 0 : 1)) {
        if (form == Form::chain && !results.empty()) pass(*operand, 0, chained_ = results.back());
        results.push_back(visit(*operand, input));
      }
      // As in 'total' in $keys($TriggerData).
      if ((form == Form::in || form == Form::equal || form == Form::not_equal) &&
          std::ranges::count(std::span(results).last(2), Holder::names_of_row) > 0)
        std::ranges::for_each((*link)->operands, [&](const Node* operand) { note_texts(*operand); });
    }
    if (node.form == Form::sort) return input;
    const bool passes_on =
        node.form == Form::block || node.form == Form::condition || node.form == Form::if_missing ||
        node.form == Form::if_false || node.form == Form::chain ||
        (node.form == Form::array && std::ranges::count(results, Holder::row) == std::ssize(results));
    return passes_on && !results.empty() ? results.back() : Holder::other;
  }

  std::map<std::string, Holder> bound_;
  std::map<std::string, const Node*> functions_;
  Holder chained_ = Holder::other;  // What stands before the ~> whose call is visited next.
  std::set<Argument> passed_;
  std::vector<Argument> unvisited_;
};

}  // namespace

std::vector<std::string> column_names(const Syntax& syntax) {
  return ColumnFinder(*syntax.top).names;
}

std::vector<std::string> guarded_column_names(const Syntax& syntax) {
  return ColumnFinder(*syntax.top).guarded;
}

}  // namespace rowcall::jsonata
