#include <algorithm>
#include <map>
#include <span>

#include "core/expr/jsonata/syntax.hpp"

namespace rowcall::jsonata {
namespace {

// What a value is a part of, as far as the way to a row's columns goes.
enum class Holder { other, root, event, data, trigger, context, row, names_of_row, unknown };

// Follows each path from the variable or the input that it begins with.
class ColumnFinder {
 public:
  Holder visit(const Node& node, Holder input) {
    const Holder result = visit_bare(node, input);
    for (const Node* filter : node.filters) visit(*filter, result);
    for (const Node* filter : node.step_filters) visit(*filter, result);
    if (node.grouping == nullptr) return result;
    visit(*node.grouping, result);
    return Holder::other;
  }

  std::vector<std::string> names;

 private:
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
        return bound_[node.text] = visit(*node.operands[0], input);
      case Form::lambda:
        for (const std::string& parameter : node.parameters) bound_[parameter] = Holder::unknown;
        break;
      default:
        break;
    }
    return visit_operands(node, input);
  }

  Holder visit_operands(const Node& node, Holder input) {
    // A chain of operators nests to the left, as deep as it is long.
    std::vector<const Node*> chain{&node};
    while (chain.back()->form >= Form::arithmetic && chain.back()->operands[0]->form >= Form::arithmetic &&
           chain.back()->operands[0]->is_bare())
      chain.push_back(chain.back()->operands[0]);
    std::vector<Holder> results;
    for (auto link = chain.rbegin(); link != chain.rend(); ++link) {
      for (const Node* operand : std::span((*link)->operands).subspan(link == chain.rbegin() ? 0 : 1))
        results.push_back(visit(*operand, input));
    }
    if (node.form == Form::call && node.operands[0]->text == "lookup" && results.size() == 3 &&
        node.operands[2]->literal.type() == Json::Type::string)
      return member(results[1], node.operands[2]->literal.as_string());
    if (node.form == Form::call && node.operands[0]->text == "keys" && results.back() == Holder::row)
      return Holder::names_of_row;
    // As in 'total' in $keys($TriggerData).
    if (std::ranges::count(results, Holder::names_of_row) > 0) {
      for (const Node* link : chain)
        std::ranges::for_each(link->operands, [&](const Node* operand) { note_texts(*operand); });
    }
    if (node.form == Form::sort) return input;
    const bool passes_on = node.form == Form::block || node.form == Form::condition ||
                           node.form == Form::if_missing || node.form == Form::if_false;
    return passes_on && !results.empty() ? results.back() : Holder::other;
  }

  std::map<std::string, Holder> bound_;
};

}  // namespace

std::vector<std::string> column_names(const Syntax& syntax) {
  ColumnFinder finder;
  finder.visit(*syntax.top, Holder::root);
  return finder.names;
}

}  // namespace rowcall::jsonata
