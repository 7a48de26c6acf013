#include "core/expr/functions/library.hpp"

namespace rowcall::jsonata {
namespace {

template <bool wanted>
Value truth_is(Evaluator& evaluator, const Arguments& arguments) {
  return Json(is_true(arguments[0], evaluator.budget()) == wanted);
}

Value exists(Evaluator&, const Arguments& arguments) {
  return Json(arguments[0].exists());
}

Value type(Evaluator& evaluator, const Arguments& arguments) {
  const Kind kind = arguments[0].kind();
  return make_string(
      std::string(kind == Kind::function ? "function" : name_of(static_cast<Json::Type>(kind))),
      evaluator.budget());
}

Value error(Evaluator&, const Arguments& arguments) {
  throw Error(arguments[0].exists() ? arguments[0].string() : "$error was called");
}

Value assertion(Evaluator& evaluator, const Arguments& arguments) {
  if (is_true(arguments[0], evaluator.budget())) return {};
  throw Error(arguments[1].exists() ? arguments[1].string() : "$assert failed");
}

}  // namespace

constexpr Family logic_functions{
    {"boolean", "x-~", truth_is<true>},
    {"not", "x-~", truth_is<false>},
    {"exists", "x", exists},
    {"type", "x~", type},
    {"error", "s?", error},
    {"assert", "b s?", assertion},
};

}  // namespace rowcall::jsonata
