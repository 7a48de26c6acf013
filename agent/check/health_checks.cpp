#include <fmt/core.h>

#include "agent/check/checks.hpp"
#include "agent/health/diagnosis.hpp"
#include "agent/state/store.hpp"

namespace rowcall {

// These are warnings: the files may be right, and be about to mend the job, so they must not stop a
// deployment.
void check_health(const Config& config, Findings& findings) try {
  // Opening an older state would migrate it, and `check` is what one runs before an upgrade.
  if (!state::Store::opens_unchanged(config)) return;
  findings.store = state::Store::open(config);
  state::Store* const store = findings.store.get();
  *config.recall = store->recall();
  store->reports().require_present_names(config);
  if (store->reports().would_refuse_listen(config)) {
    findings.problems.warn({config.file.string()},
                           "the running agent would refuse a reload, since `listen` has changed",
                           "restart it instead");
  }
  for (const state::JobReport& job : health::diagnosed(store->reports().jobs(config), now())) {
    const auto configured = config.find_job(job.name);
    for (const state::JobProblem& problem : job.problems) {
      // A job that was just written is no surprise.
      if (problem.kind == state::JobProblem::Kind::never_started) {
        findings.notes.push_back(fmt::format("job \"{}\": {} yet", job.name, problem.cause));
      } else {
        findings.problems.warn(configured ? configured->written.place : Place{config.file.string()},
                               fmt::format("job \"{}\" is unwell: {}", job.name, problem.cause),
                               problem.cure);
      }
    }
  }
} catch (const state::Unavailable&) {
  // The check of its database reports that.
} catch (const state::Failure& failure) {
  findings.problems.error({}, failure.what(), failure.hint());
}

}  // namespace rowcall
