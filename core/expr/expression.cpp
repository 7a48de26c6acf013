#include "core/expr/expression.hpp"

#include <algorithm>

#include "core/expr/jsonata/evaluator.hpp"

namespace rowcall {
namespace {

constexpr std::string_view related_prefix = "$Related.";

}  // namespace

struct Expression::Parsed {
  std::shared_ptr<const std::string> text;  // For a hole, the whole template: positions count from its start.
  std::string source;
  jsonata::Syntax syntax;

  // Evaluates, and turns the result into something that can outlive the evaluator.
  template <typename Finish>
  auto run(jsonata::Value input, Scope* scope, Finish finish) const {
    jsonata::Evaluator evaluator(std::move(input), scope);
    try {
      return finish(evaluator.run(*syntax.top), evaluator.budget());
    } catch (const Error& error) {
      // The message may quote a value, and $error() may say anything.
      const auto at_place = [&](std::string_view cause) -> std::string {
        return jsonata::error_at(*text, evaluator.position(), cause).what();
      };
      throw Error({at_place("the expression fails"), OutsideWords(at_place(error.what()))}, error.hint());
    }
  }
};

Expression Expression::parse(std::string_view source, const Vars& vars) {
  jsonata::Syntax syntax = jsonata::parse_expression(source);
  jsonata::bind_vars(syntax, source, vars);
  Expression expression;
  expression.parsed_ = std::make_shared<const Parsed>(
      Parsed{std::make_shared<const std::string>(source), std::string(source), std::move(syntax)});
  return expression;
}

Expression Expression::parse_hole(const std::shared_ptr<const std::string>& text, std::size_t& position,
                                  const Vars& vars) {
  constexpr const char* spaces = " \t\r\n";
  jsonata::Syntax syntax = jsonata::parse_hole(*text, position);
  jsonata::bind_vars(syntax, *text, vars);
  const std::size_t first = text->find_first_not_of(spaces, position);
  std::string source = text->substr(first, text->find_last_not_of(spaces, syntax.end - 1) + 1 - first);
  position = syntax.end + 2;
  Expression expression;
  expression.parsed_ = std::make_shared<const Parsed>(Parsed{text, std::move(source), std::move(syntax)});
  return expression;
}

std::optional<Json> Expression::evaluate(const std::optional<Json>& input) const {
  return parsed_->run(input ? jsonata::Value(*input) : jsonata::Value(), nullptr, jsonata::to_json);
}

std::optional<Json> Expression::evaluate(Scope& scope) const {
  return parsed_->run({scope, Scope::Part::root}, &scope, jsonata::to_json);
}

std::optional<std::string> Expression::text(Scope& scope) const {
  const auto value = evaluate(scope);
  return value && !value->is_null() ? std::optional(value->text()) : std::nullopt;
}

bool Expression::holds(Scope& scope) const {
  if (scope.columns_part() != scope.trigger_data_part()) {
    Scope rechecked = scope.rechecked();
    return holds(rechecked);
  }
  return parsed_->run({scope, Scope::Part::root}, &scope, jsonata::is_true);
}

bool Expression::holds(const Json& input) const {
  return parsed_->run(jsonata::Value(input), nullptr, jsonata::is_true);
}

bool Expression::uses_variable(std::string_view name) const {
  bool is_read = false;
  for (const jsonata::Node& node : parsed_->syntax.nodes) {
    if (node.form == jsonata::Form::bind && node.text == name) return false;
    if (std::ranges::find(node.parameters, name) != node.parameters.end()) return false;
    is_read = is_read || (node.form == jsonata::Form::variable && node.text == name);
  }
  return is_read;
}

bool Expression::is_trigger_data() const {
  const jsonata::Node& top = *parsed_->syntax.top;
  return top.form == jsonata::Form::variable && top.text == "TriggerData" && top.is_bare();
}

const std::string& Expression::source() const {
  return parsed_->source;
}

std::vector<std::string> Expression::bare_names() const {
  std::vector<std::string> names = jsonata::input_names(parsed_->syntax);
  for (const std::string& name : jsonata::related_names(parsed_->syntax))
    names.push_back(std::string(related_prefix) + name);
  return names;
}

std::vector<std::string> Expression::column_names() const {
  return jsonata::column_names(parsed_->syntax);
}

std::vector<std::string> Expression::guarded_column_names() const {
  return jsonata::guarded_column_names(parsed_->syntax);
}

std::optional<std::string> related_name_in(const std::string& bare_name) {
  if (!bare_name.starts_with(related_prefix)) return std::nullopt;
  return bare_name.substr(related_prefix.size());
}

std::vector<std::string> bare_names_of(const std::vector<Expression>& expressions) {
  std::vector<std::string> names;
  for (const Expression& expression : expressions) {
    for (std::string& name : expression.bare_names()) {
      if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(std::move(name));
    }
  }
  return names;
}

}  // namespace rowcall
