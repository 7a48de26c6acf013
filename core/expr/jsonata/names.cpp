#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/expr/functions/library.hpp"
#include "core/expr/jsonata/syntax.hpp"
#include "core/expr/pictures/number_picture.hpp"
#include "core/expr/pictures/time_picture.hpp"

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
  for (const std::string_view refused : {"eval", "shuffle", "formatInteger", "parseInteger"}) {
    if (name == refused) throw error_at(source, variable.position, fmt::format("${} is not supported", name));
  }
  for (const char* known : {"TriggerData", "Event", "context", "Related", "Answer", "Events", "Vars"}) {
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

void refuse_parsing_by_picture(const Node& call, std::string_view source) {
  const std::size_t place = call.chained ? 1 : 2;
  if (place < call.operands.size() && !is_skipped(*call.operands[place])) {
    throw error_at(source, call.operands[place]->position, "a picture string is not supported in $toMillis",
                   "times are in ISO 8601");
  }
}

bool is_string_literal(const Node* node) {
  return node->form == Form::literal && node->is_bare() && node->literal.type() == Json::Type::string;
}

// A picture that is written out is read now, so that a mistake in it does not wait for the first event.
void check_picture(const Node& call, std::string_view source) {
  const std::string& name = call.operands[0]->text;
  if (name == "toMillis") return refuse_parsing_by_picture(call, source);
  const auto picture = std::ranges::find_if(call.operands, is_string_literal);
  if (picture == call.operands.end()) return;
  const std::string& text = (*picture)->literal.as_string();
  try {
    if (name == "now" || name == "fromMillis") const pictures::TimePicture valid(text);
    // Options may give the picture other signs.
    if (name == "formatNumber" && *picture == call.operands.back()) const pictures::NumberPicture valid(text);
  } catch (const Error& error) {
    throw error_at(source, (*picture)->position, error.what(), error.hint());
  }
}

// For each use of the variable, its position and the name that follows it; empty if it is used as a whole.
std::vector<std::pair<std::size_t, std::string>> members_read(const Syntax& syntax,
                                                              std::string_view variable) {
  std::vector<std::pair<std::size_t, std::string>> uses;
  if (bound_variables(syntax).contains(variable)) return uses;
  std::map<const Node*, const Node*> next_steps;
  for (const Node& node : syntax.nodes) {
    for (std::size_t index = 1; node.form == Form::path && index < node.operands.size(); ++index)
      next_steps[node.operands[index - 1]] = node.operands[index];
  }
  for (const Node& node : syntax.nodes) {
    if (node.form != Form::variable || node.text != variable) continue;
    const Node* next = next_steps[&node];
    uses.emplace_back(node.position, next != nullptr && next->form == Form::name ? next->text : "");
  }
  return uses;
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

void bind_vars(Syntax& syntax, std::string_view source, const Vars& vars) {
  for (const auto& [position, name] : members_read(syntax, "Vars")) {
    try {
      if (!name.empty()) vars.at(name);
    } catch (const Error& error) {
      throw error_at(source, position, error.what(), error.hint());
    }
  }
  for (Node& node : syntax.nodes) {
    if (node.form == Form::variable && node.text == "Vars") node.literal = vars.json();
  }
}

std::vector<std::string> related_names(const Syntax& syntax) {
  std::vector<std::string> names;
  for (const auto& [position, name] : members_read(syntax, "Related")) names.push_back(name);
  return names;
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
