#pragma once

#include <vector>

#include "core/settings/section.hpp"

namespace rowcall {

// Reads the entries of [vars]. Unless secrets are required, one whose variable is not set is null.
Vars read_vars(const std::vector<Setting>& entries, Reading& reading);

// The names of those.
std::vector<std::string> unset_vars(const Vars& vars);

}  // namespace rowcall
