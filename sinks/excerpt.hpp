#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "core/reason.hpp"

namespace rowcall {

// How much of a peer's output is worth keeping for an excerpt. It is far more than an excerpt shows, so that
// a secret is still whole when it is redacted.
constexpr std::size_t excerpt_source_bytes = 16'384;

enum class Keep { start, end };

// What a program or a server said, as one short line of UTF-8 without secrets.
OutsideWords excerpt(std::string_view output, Keep keep = Keep::start);

// In full, the reason then ends in that.
Reason with_excerpt(Reason reason, std::string_view output, Keep keep = Keep::start);

// Masks a secret that lasts too short a time, or is too little of one, to be registered with hide().
void mask(std::string& text, std::string_view secret);

}  // namespace rowcall
