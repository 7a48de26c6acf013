#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "core/event/json.hpp"
#include "core/expr/jsonata/regex.hpp"
#include "core/expr/vars.hpp"

namespace rowcall::jsonata {

struct Builtin;

// After each, what Node::operands holds.
enum class Form : std::uint8_t {
  literal,
  regex,
  name,
  variable,
  input,        // $
  root,         // $$
  old_data,     // The row of @col.
  new_data,     // The row of #col.
  wildcard,     // *
  descendants,  // **
  path,         // The steps.
  sort,         // The terms. Always a step of a path.
  array,        // The items.
  range,        // First, last.
  object,       // Key, value, key, value...
  block,        // The expressions.
  bind,         // The value.
  condition,    // Test, then, and perhaps else.
  lambda,       // The body.
  call,         // The function, then the arguments.
  negation,     // The operand.
  // The rest have a left and a right operand.
  arithmetic,
  concatenation,
  equal,
  not_equal,
  less,
  less_or_equal,
  greater,
  greater_or_equal,
  in,
  conjunction,
  disjunction,
  if_missing,  // ??
  if_false,    // ?:
  chain,       // ~>
};

struct Node {
  Form form = Form::literal;
  std::size_t position = 0;  // In bytes.
  std::string text;          // A name, a variable without its $, or an operator.
  Json literal;
  std::optional<Regex> regex;
  const Builtin* builtin = nullptr;  // What a variable means unless it is bound.
  std::vector<Node*> operands;
  std::vector<std::string> parameters;

  std::vector<Node*> filters;       // [...] on the result.
  std::vector<Node*> step_filters;  // [...] on what a step gives for each of its inputs.
  Node* grouping = nullptr;         // {...} on the result.

  bool keep_array = false;      // Followed by [].
  bool keep_singleton = false;  // A path with [] on one of its steps.
  bool constructed = false;     // An array that is the first or last step of a path.
  bool descending = false;      // A term of a sort.
  bool chained = false;         // A call that gets its first argument from ~>.

  bool is_bare() const {
    return filters.empty() && step_filters.empty() && grouping == nullptr && !keep_array;
  }
};

// Nodes do not own each other, so that a long chain of operators is destroyed without recursion.
struct Syntax {
  std::deque<Node> nodes;
  const Node* top = nullptr;
  std::size_t end = 0;  // Where the expression's text ends.
};

// "position 7, near `+ 1`: cause"
Error error_at(std::string_view source, std::size_t position, std::string_view cause, std::string hint = {});

// Reads all of `source`.
Syntax parse_expression(std::string_view source);
// Reads from `start`, which is just after a {{, up to the }} that closes it.
Syntax parse_hole(std::string_view source, std::size_t start);

// Links variables to built-in functions, and refuses calls that can never work.
void resolve_functions(Syntax& syntax, std::string_view source);
// Gives each use of $Vars its value, and refuses a name that it lacks.
void bind_vars(Syntax& syntax, std::string_view source, const Vars& vars);
// For each use of $Related, the name that follows it; empty if it is used as a whole.
std::vector<std::string> related_names(const Syntax& syntax);
// The names that are looked up in the input itself.
std::vector<std::string> input_names(const Syntax& syntax);
// The names that are looked up in a row of the event, by whatever path.
std::vector<std::string> column_names(const Syntax& syntax);
std::vector<std::string> guarded_column_names(const Syntax& syntax);

}  // namespace rowcall::jsonata
