#pragma once

#include <functional>
#include <string_view>

namespace rowcall::pg {

// Gives the next piece of a COPY's input, which lasts until the next call, or an empty one at the end. The
// server works on each piece while the next is made. It must not throw.
using CopyData = std::function<std::string_view()>;

}  // namespace rowcall::pg
