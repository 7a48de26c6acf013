#pragma once

#include <memory>

#include "sinks/writing/destination.hpp"

namespace rowcall::sql {

// The `sql` sink with `mirror`. `place` is that key's.
std::unique_ptr<Sink> mirror_sink(writing::Destination destination, pg::QualifiedName table, Place place);

}  // namespace rowcall::sql
