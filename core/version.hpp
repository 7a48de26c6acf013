#pragma once

#include <string_view>

namespace rowcall {

std::string_view version();

}  // namespace rowcall
