#include "core/descriptor_limit.hpp"

namespace rowcall {
namespace {

std::optional<rlimit> limit_before_raising;

}  // namespace

void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  if (::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit_before_raising = limit;
}

std::optional<rlimit> original_descriptor_limit() {
  return limit_before_raising;
}

}  // namespace rowcall
