#pragma once

#include <vector>

#include "sinks/sql/mirror_name.hpp"
#include "sinks/writing/destination.hpp"

namespace rowcall::sql {

// What `rowcall check` finds of one job's targets. `place` is that of the key `mirror`.
std::vector<Problem> check_mirror(const writing::Destination& destination, const MirrorName& name,
                                  const Place& place, const SinkUse& use);

}  // namespace rowcall::sql
