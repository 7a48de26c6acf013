#pragma once

namespace rowcall {

// All that sets `run --once` apart from the service, whose policies are the defaults. The command chooses
// them, and each part asks for the one that concerns it.
struct Policies {
  // The process ends when all work is idle, so no work is woken because its time has come: it has to wait in
  // place. Such an agent keeps the jobs that it has taken.
  bool ends_when_idle = false;
  // A sweep, a debounce or a batch that is not full may be left for a later moment.
  bool defers_work = true;
  // A sink that is away is tried again after a back-off. Otherwise that is left to the next process.
  bool waits_out_outages = true;
  // A gap between two processes is no downtime, so only the state can tell whether a poll was missed.
  bool continues_last_run = false;
  // Each process warns of what is amiss but does no harm. From cron that would be a mail at every run.
  bool repeats_warnings = true;
  // It answers on `listen`, heeds `wake_on` and SIGHUP, and reports to systemd.
  bool serves = true;

  static Policies of_one_run() {
    return {.ends_when_idle = true,
            .defers_work = false,
            .waits_out_outages = false,
            .continues_last_run = true,
            .repeats_warnings = false,
            .serves = false};
  }
};

}  // namespace rowcall
