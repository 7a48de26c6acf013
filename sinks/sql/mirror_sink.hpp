#pragma once

#include <memory>

#include "sinks/sql/mirror_name.hpp"
#include "sinks/writing/destination.hpp"

namespace rowcall::sql {

// The `sql` sink with `mirror`. `place` is that key's.
std::unique_ptr<Sink> mirror_sink(writing::Destination destination, MirrorName name, Place place);

}  // namespace rowcall::sql
