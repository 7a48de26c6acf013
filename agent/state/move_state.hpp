#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "agent/config/config.hpp"

namespace rowcall::state {

// Gives the saved episodes of a sink's alerts with each job's id replaced as the map says.
using RenumberEpisodes =
    std::function<std::string(std::string_view saved, const std::map<std::int64_t, std::int64_t>& jobs)>;

// Copies all that a state file holds into a schema, in one transaction, and gives the names of its jobs. The
// caller has the file's AgentLock. Throws Failure if the schema has one of those jobs.
std::vector<std::string> move_state(const std::filesystem::path& path, const StateSchema& target,
                                    const RenumberEpisodes& renumber);

}  // namespace rowcall::state
