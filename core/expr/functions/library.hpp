#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "core/expr/jsonata/evaluator.hpp"

namespace rowcall::jsonata {

// A line in the table of built-in functions.
struct Definition {
  const char* name;
  // A word for each parameter. Its letters are the kinds it takes: Boolean, number, string, object, function,
  // x for any, and a for an array, of which a lone value makes one; "as" is an array of strings. Then:
  //   -  left out, it is the context    ?  may be left out    +  may be repeated
  //   !  must exist                     ~  if it is nothing, so is the result, and the body does not run
  const char* parameters;
  // Gets one argument for each parameter.
  Value (*body)(Evaluator& evaluator, const Arguments& arguments);
};

struct Builtin {
  struct Parameter {
    unsigned kinds = 0;  // A bit for each Kind.
    bool is_array = false;
    std::optional<Kind> item_kind;
    bool from_context = false;
    bool optional = false;
    bool repeated = false;
    bool passes_nothing = false;
  };

  Definition definition;
  std::vector<Parameter> parameters;
  Function function;

  Value call(Evaluator& evaluator, const Arguments& given, const Value& context) const;
};

// Null if there is none.
const Builtin* find_builtin(std::string_view name);

using Family = std::initializer_list<Definition>;
extern const Family string_functions;
extern const Family pattern_functions;
extern const Family encoding_functions;
extern const Family number_functions;
extern const Family time_functions;
extern const Family collection_functions;
extern const Family higher_order_functions;
extern const Family logic_functions;

// A regular expression called as a function: its first match, which leads to the next.
Value apply_regex(Evaluator& evaluator, const Regex& regex, const Value& text);

// A number without its fraction, held within a range that is safe to add in.
std::int64_t whole(double number);
Value count_value(std::size_t count);

}  // namespace rowcall::jsonata
