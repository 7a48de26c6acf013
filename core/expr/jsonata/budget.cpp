#include "core/expr/jsonata/budget.hpp"

#include <fmt/core.h>

#include "core/error.hpp"

namespace rowcall::jsonata {

bool Budget::out_of_time() {
  if (!start_) start_ = Stopwatch::now();
  return since(*start_) > max_time;
}

void Budget::check() {
  if (steps_ > max_steps) throw Error(fmt::format("the expression takes more than {} steps", max_steps));
  if (out_of_time()) throw Error(fmt::format("the expression takes more than {} seconds", max_time.count()));
}

void Budget::too_deep() {
  throw Error(fmt::format("the evaluation goes deeper than {} levels", max_depth));
}

void Budget::too_large() {
  throw Error(fmt::format("the expression builds more than {} MiB of values", max_bytes >> 20));
}

}  // namespace rowcall::jsonata
