#pragma once

#include "agent/config/config.hpp"

// The key `state` under [agent].
namespace rowcall {

// Where the state is without that key.
std::filesystem::path default_state(const std::filesystem::path& config_file);
// Nothing if the state is a file. This reports no problem.
std::optional<std::string> name_of_state_database(Section& agent);
// The databases have been read. `all_read` is false if a file that might define more could not be.
void read_state(Section& agent, Config& config);
// Each event of such a job would cause the next.
void refuse_jobs_on_state(const Config& config, Problems& problems);

}  // namespace rowcall
