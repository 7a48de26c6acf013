#include <fmt/core.h>

#include "agent/commands/state_options.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

std::int64_t change_runs(const Arguments& arguments,
                         std::int64_t (state::Commands::*action)(const state::RunChoice&)) {
  const state::RunChoice choice{arguments.operands[0], arguments.value("sink"), event_id_option(arguments)};
  const Config config = arguments.config(Secrets::unused);
  const auto store = state::Store::inspect(config);
  require_job(config, *store, choice.job);
  if (choice.sink) require_sink(config, *store, choice.job, *choice.sink);
  const std::int64_t count = (store->commands().*action)(choice);
  if (count == 0 && choice.id) {
    throw Error(fmt::format("job \"{}\" has no failed or retrying run of {}", choice.job, *choice.id),
                fmt::format("`rowcall runs --id {}` shows what became of it", *choice.id));
  }
  return count;
}

}  // namespace

Exit retry_command(const Arguments& arguments) {
  fmt::print("{} queued again\n", count_of(change_runs(arguments, &state::Commands::retry_runs), "run"));
  return Exit::ok;
}

Exit discard_command(const Arguments& arguments) {
  fmt::print("{} discarded\n", count_of(change_runs(arguments, &state::Commands::discard_runs), "run"));
  return Exit::ok;
}

}  // namespace rowcall
