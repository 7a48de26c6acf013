#include "agent/delivery/failure_log.hpp"

#include <fmt/core.h>

#include "core/settings/units.hpp"

namespace rowcall {
namespace {

constexpr Duration log_window = std::chrono::minutes(1);
constexpr std::int64_t failures_logged_per_window = 20;

}  // namespace

void FailureLog::add(const state::Run& run, Time time) {
  has_failed_tries_ = true;
  has_failed_runs_ |= run.failed;
  if (since(window_began_) > log_window) {
    summarise();
    window_began_ = Stopwatch::now();
    failures_in_window_ = 0;
  }
  if (++failures_in_window_ > failures_logged_per_window) return;
  const std::string error = run.error.pointing_to(state::runs_command(run.event.id.text()));
  if (run.failed) {
    log::write(log::Level::error, subject_, fmt::format("{} failed: {}", run.event.id.text(), error),
               fmt::format("fix the cause, then `rowcall retry {}`", subject_.job));
  } else {
    log::write(log::Level::warn, subject_,
               fmt::format("try {} of {} failed, and the next is in {}: {}", run.tries, run.event.id.text(),
                           format_duration(*run.due - time), error));
  }
}

void FailureLog::summarise() {
  if (failures_in_window_ <= failures_logged_per_window) return;
  log::write(log::Level::error, subject_,
             fmt::format("{} more tries failed", failures_in_window_ - failures_logged_per_window),
             fmt::format("`rowcall runs --job {}` lists them", subject_.job));
  failures_in_window_ = failures_logged_per_window;
}

}  // namespace rowcall
