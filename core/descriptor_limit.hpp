#pragma once

#include <sys/resource.h>

#include <optional>

namespace rowcall {

// Raises the soft limit of open files to the hard one. Call it before any thread starts.
void raise_descriptor_limit();

// The limits from before that. A child must get them back, since a program that uses select() breaks on a
// descriptor above 1,023, and some close every possible one. Nothing if they were not raised.
std::optional<rlimit> original_descriptor_limit();

}  // namespace rowcall
