#include <fmt/format.h>

#include "agent/commands/state_options.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

state::RunChoice choice_of(const Arguments& arguments) {
  return {arguments.operands[0], arguments.value("sink"), event_id_option(arguments),
          arguments.has("overtaken")};
}

std::unique_ptr<state::Store> store_with(const state::RunChoice& choice, const Config& config) {
  auto store = state::Store::inspect(config);
  require_job(config, *store, choice.job);
  if (choice.sink) require_sink(config, *store, choice.job, *choice.sink);
  return store;
}

Error no_such_run(const state::RunChoice& choice, std::string_view kind = "failed or retrying") {
  return Error(fmt::format("job \"{}\" has no {} run of {}", choice.job, kind, *choice.id),
               fmt::format("`rowcall runs --id {}` shows what became of it", *choice.id));
}

}  // namespace

Exit retry_command(const Arguments& arguments) {
  const state::RunChoice choice = choice_of(arguments);
  const Config config = arguments.config(Secrets::unused);
  const state::Retried retried = store_with(choice, config)->commands().retry_runs(choice, &config);
  if (retried.runs + retried.overtaken == 0 && choice.id) throw no_such_run(choice);
  fmt::print("{} queued again\n", count_of(retried.runs, "run"));
  if (retried.overtaken == 0) return Exit::ok;

  const std::string chosen =
      choice.job + (choice.sink ? " --sink " + *choice.sink : "") + (choice.id ? " --id " + *choice.id : "");
  fmt::print(
      "{0}\nhint: `rowcall retry {1} --overtaken` sends {2} all the same, and `rowcall discard {1} "
      "--overtaken` drops {2}\n",
      retried.why_left(), chosen, retried.overtaken == 1 ? "it" : "them");
  return Exit::ok;
}

Exit discard_command(const Arguments& arguments) {
  const state::RunChoice choice = choice_of(arguments);
  const std::int64_t count =
      store_with(choice, arguments.config(Secrets::unused))->commands().discard_runs(choice);
  if (count == 0 && choice.id)
    throw choice.overtaken ? no_such_run(choice, "overtaken") : no_such_run(choice);
  fmt::print("{} discarded\n", count_of(count, "run"));
  return Exit::ok;
}

}  // namespace rowcall
