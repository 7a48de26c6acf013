#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <set>

#include "core/expr/functions/library.hpp"
#include "core/expr/jsonata/syntax.hpp"

namespace rowcall::jsonata {
namespace {

using Names = std::set<std::string_view>;

Names bound_variables(const Syntax& syntax) {
  Names bound;
  for (const Node& node : syntax.nodes) {
    if (node.form == Form::bind) bound.insert(node.text);
    bound.insert(node.parameters.begin(), node.parameters.end());
  }
  return bound;
}

void check_unbound(const Node& variable, std::string_view source) {
  const std::string& name = variable.text;
  for (const std::string_view refused :
       {"eval", "shuffle", "formatNumber", "formatInteger", "parseInteger"}) {
    if (name == refused) throw error_at(source, variable.position, fmt::format("${} is not supported", name));
  }
  for (const char* known : {"TriggerData", "Event", "context"}) {
    if (name != known && strcasecmp(name.c_str(), known) == 0) {
      throw error_at(source, variable.position, fmt::format("there is no variable ${}", name),
                     fmt::format("did you mean ${}?", known));
    }
  }
}

// `()` and `undefined` are the usual ways to skip an argument.
bool is_skipped(const Node& argument) {
  return (argument.form == Form::block && argument.operands.empty()) ||
         (argument.form == Form::path && argument.text == "undefined");
}

void check_picture(const Node& call, std::string_view source) {
  const std::string& name = call.operands[0]->text;
  if (name != "now" && name != "fromMillis" && name != "toMillis") return;
  const std::size_t place = name == "now" || call.chained ? 1 : 2;
  if (place < call.operands.size() && !is_skipped(*call.operands[place])) {
    throw error_at(source, call.operands[place]->position,
                   fmt::format("a picture string is not supported in ${}", name), "times are in ISO 8601");
  }
}

}  // namespace

void resolve_functions(Syntax& syntax, std::string_view source) {
  const Names bound = bound_variables(syntax);
  const auto is_unbound = [&](const Node& node) {
    return node.form == Form::variable && !bound.contains(node.text);
  };
  for (Node& node : syntax.nodes) {
    if (node.form == Form::variable) node.builtin = find_builtin(node.text);
    if (is_unbound(node)) check_unbound(node, source);
  }
  for (const Node& node : syntax.nodes) {
    if (node.form != Form::call && node.form != Form::chain) continue;
    const Node& function = *node.operands[node.form == Form::call ? 0 : 1];
    if (!is_unbound(function)) continue;
    if (function.builtin == nullptr) {
      throw error_at(source, function.position, fmt::format("there is no function ${}", function.text));
    }
    if (node.form == Form::call) check_picture(node, source);
  }
}

std::vector<std::string> input_names(const Syntax& syntax) {
  std::vector<const Node*> found;
  // Each node, and whether it is evaluated on the input itself.
  std::vector<std::pair<const Node*, bool>> pending{{syntax.top, true}};
  while (!pending.empty()) {
    auto [node, on_input] = pending.back();
    pending.pop_back();
    if (node->form == Form::name && on_input) found.push_back(node);
    const bool gives_input = on_input && node->form == Form::input;
    for (const Node* filter : node->filters) pending.emplace_back(filter, gives_input);
    for (const Node* filter : node->step_filters) pending.emplace_back(filter, gives_input);
    if (node->grouping != nullptr) pending.emplace_back(node->grouping, gives_input);
    for (std::size_t index = 0; index < node->operands.size(); ++index) {
      const Node* operand = node->operands[index];
      pending.emplace_back(operand, on_input);
      if (node->form != Form::path) continue;
      const bool is_row = operand->form == Form::old_data || operand->form == Form::new_data;
      on_input = operand->form == Form::root || (on_input && operand->form == Form::input) ||
                 (is_row && !reserved_name(node->operands[index + 1]->text));
    }
  }
  std::ranges::sort(found, {}, &Node::position);
  std::vector<std::string> names;
  Names seen{"undefined"};  // The idiom for "nothing", and so no column.
  for (const Node* node : found) {
    if (seen.insert(node->text).second) names.push_back(node->text);
  }
  return names;
}

}  // namespace rowcall::jsonata
