#include <fmt/core.h>

#include <algorithm>

#include "agent/commands/command.hpp"
#include "agent/config/alerts.hpp"
#include "agent/health/episodes.hpp"
#include "agent/state/move_state.hpp"
#include "agent/state/store.hpp"
#include "core/text.hpp"

namespace rowcall {

Exit move_state_command(const Arguments& arguments) {
  const Config config = arguments.config(Secrets::unused);
  if (!config.state_schema) {
    throw ExitError(Exit::usage,
                    "the configuration keeps its state in a file, so there is nowhere to move to",
                    R"(write state = { database = "NAME" } under [agent])");
  }
  const Config source{.state = std::filesystem::absolute(arguments.value("from").value_or(""))};
  if (!state::Store::exists(source)) throw Error(state::describe_state(source) + " does not exist");
  const auto lock = state::AgentLock::take(source.state);
  if (!lock) {
    throw ExitError(Exit::state_in_use, "an agent is using " + state::describe_state(source),
                    "stop it first");
  }

  const auto jobs =
      state::move_state(source.state, *config.state_schema, [](std::string_view saved, const auto& ids) {
        health::Episodes episodes({}, saved);
        episodes.renumber_jobs(ids);
        return episodes.encode();
      });
  const auto count = std::ranges::count_if(jobs, [](const std::string& name) { return !is_alert_job(name); });
  fmt::print("moved {} to {}\n", count_of(count, "job"), config.state_schema->text());
  fmt::print("hint: {} is now out of date; delete it once `rowcall status` shows the jobs\n",
             source.state.string());
  return Exit::ok;
}

}  // namespace rowcall
