#include "core/expr/functions/library.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <span>

namespace rowcall::jsonata {
namespace {

using Parameter = Builtin::Parameter;
using Parameters = std::span<const Parameter>;
using Values = std::span<const Value>;

constexpr unsigned bit(Kind kind) {
  return 1U << static_cast<unsigned>(kind);
}

bool takes(const Parameter& parameter, const Value& value) {
  return (parameter.kinds & bit(value.kind())) != 0;
}

Parameter read_parameter(std::string_view word) {
  constexpr std::string_view kind_letters = "lbnsaof";  // In the order of Kind.
  const auto has = [&](char letter) { return word.find(letter) != std::string_view::npos; };
  Parameter parameter{.is_array = has('a'),
                      .from_context = has('-'),
                      .optional = has('-') || has('?'),
                      .repeated = has('+'),
                      .passes_nothing = has('~')};
  for (const char letter : word) {
    const std::size_t place = kind_letters.find(letter);
    if (place == std::string_view::npos || letter == 'a') continue;
    parameter.kinds |= 1U << place;
    if (parameter.is_array) parameter.item_kind = static_cast<Kind>(place);
  }
  if (parameter.is_array || has('x')) parameter.kinds = ~0U;
  if (!has('!')) parameter.kinds |= bit(Kind::nothing);
  return parameter;
}

std::map<std::string_view, Builtin> make_library() {
  std::map<std::string_view, Builtin> library;
  for (const Family family :
       {string_functions, pattern_functions, encoding_functions, number_functions, time_functions,
        collection_functions, higher_order_functions, logic_functions}) {
    for (const Definition& definition : family) {
      Builtin& builtin = library[definition.name];
      builtin.definition = definition;
      for (std::string_view words = definition.parameters; !words.empty();) {
        const std::string_view word = words.substr(0, words.find(' '));
        builtin.parameters.push_back(read_parameter(word));
        words.remove_prefix(std::min(word.size() + 1, words.size()));
      }
      builtin.function.builtin = &builtin;
      // $map(items, $string) must not pass the index as the wish for indentation.
      builtin.function.arity = std::string_view(definition.name) == "string" ? 1 : builtin.parameters.size();
    }
  }
  return library;
}

// A bit for each parameter that is left out; nothing if the arguments do not fit. Earlier parameters come
// first.
std::optional<unsigned> fit(Parameters parameters, Values given) {
  if (parameters.empty()) return given.empty() ? std::optional(0U) : std::nullopt;
  const Parameter& first = parameters[0];
  if (!given.empty() && takes(first, given[0])) {
    if (first.repeated) return 0;
    if (const auto rest = fit(parameters.subspan(1), given.subspan(1))) return *rest << 1;
  }
  if (!first.optional) return std::nullopt;
  const auto rest = fit(parameters.subspan(1), given);
  return rest ? std::optional(*rest << 1 | 1) : std::nullopt;
}

std::string describe(const Parameter& parameter) {
  std::string text;
  for (const Kind kind : {Kind::string, Kind::number, Kind::boolean, Kind::object, Kind::function}) {
    if ((parameter.kinds & bit(kind)) != 0) text.append(text.empty() ? "" : " or ").append(describe(kind));
  }
  return text;
}

Error misfit(const Builtin& builtin, Values given) {
  const std::string_view name = builtin.definition.name;
  for (std::size_t index = 0; index < std::min(given.size(), builtin.parameters.size()); ++index) {
    if (takes(builtin.parameters[index], given[index])) continue;
    return Error(fmt::format("argument {} of ${} must be {}, not {}", index + 1, name,
                             describe(builtin.parameters[index]), describe(given[index].kind())));
  }
  return Error(fmt::format("${} got too {} arguments", name,
                           given.size() > builtin.parameters.size() ? "many" : "few"));
}

Value as_array(const Builtin& builtin, const Parameter& parameter, Value value, Budget& budget) {
  if (!value.is(Kind::array)) {
    value = sequence_of(value, budget);
    value.marks = {};
  }
  if (!parameter.item_kind) return value;
  const Kind wanted = *parameter.item_kind;
  value.each([&](const Value& item) {
    budget.step();
    if (item.is(wanted)) return;
    throw Error(fmt::format("each item given to ${} must be {}, not {}", builtin.definition.name,
                            describe(wanted), describe(item.kind())));
  });
  return value;
}

}  // namespace

Value Builtin::call(Evaluator& evaluator, const Arguments& given, const Value& context) const {
  const auto left_out = fit(parameters, given);
  if (!left_out) throw misfit(*this, given);
  Arguments arguments;
  bool gives_nothing = false;
  for (std::size_t place = 0, used = 0; place < parameters.size() || used < given.size(); ++place) {
    const Parameter& parameter = parameters[std::min(place, parameters.size() - 1)];
    Value argument;
    if (parameter.repeated || (*left_out >> place & 1) == 0) {
      argument = given[used++];
    } else if (parameter.from_context) {
      if (!takes(parameter, context)) {
        throw Error(fmt::format("${} got too few arguments, and the context is {}, not {}", definition.name,
                                describe(context.kind()), describe(parameter)));
      }
      argument = context;
    }
    if (parameter.is_array && argument.exists())
      argument = as_array(*this, parameter, argument, evaluator.budget());
    gives_nothing = gives_nothing || (parameter.passes_nothing && !argument.exists());
    arguments.push_back(std::move(argument));
  }
  return gives_nothing ? Value() : definition.body(evaluator, arguments);
}

const Builtin* find_builtin(std::string_view name) {
  static const auto library = make_library();
  const auto found = library.find(name);
  return found != library.end() ? &found->second : nullptr;
}

std::int64_t whole(double number) {
  return static_cast<std::int64_t>(std::clamp(number, -0x1p53, 0x1p53));
}

Value count_value(std::size_t count) {
  return Json(static_cast<std::int64_t>(count));
}

}  // namespace rowcall::jsonata
