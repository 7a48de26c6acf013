#include "sinks/shortage.hpp"

#include <fmt/core.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <thread>

#include "core/handle.hpp"

namespace rowcall {
namespace {

// A client that has failed has given back the descriptors that it did get, so one free one proves nothing.
constexpr std::size_t descriptors_for_a_connection = 16;

}  // namespace

std::optional<std::string> shortage_named_by(int error) {
  if (error == ENFILE) return "this host has run out of file descriptors; raise fs.file-max";
  if (error == EAGAIN) {
    return "the agent cannot start another thread or process; raise TasksMax= in its unit, or ulimit -u";
  }
  if (error != EMFILE) return std::nullopt;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return fmt::format(
      "the agent has run out of file descriptors, at its limit of {} open files; raise LimitNOFILE= in its "
      "unit, or ulimit -n",
      limit.rlim_cur);
}

std::optional<std::string> find_shortage() {
  std::array<Descriptor, descriptors_for_a_connection> taken;
  for (Descriptor& descriptor : taken) {
    descriptor = Descriptor(::eventfd(0, EFD_CLOEXEC));
    if (!descriptor) return shortage_named_by(errno);
  }
  try {
    std::thread([] {}).join();
  } catch (const std::system_error& failure) {
    return shortage_named_by(failure.code().value());
  }
  return std::nullopt;
}

Outcome outcome_of_exception(const std::exception& failure) {
  const auto shortage = find_shortage();
  return shortage ? Outcome::unreachable(*shortage) : Outcome::failed(reason_of(failure));
}

}  // namespace rowcall
