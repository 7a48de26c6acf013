#pragma once

#include <string>
#include <string_view>

#include "core/event/event.hpp"

namespace rowcall::state {

// Gives a receiver's words with "[row data]" wherever they quote a value of the event's rows. The key stays,
// and so do values of up to three characters, since the words could hardly be read without those.
std::string mask_row_values(std::string_view words, const Event& event);

}  // namespace rowcall::state
