#pragma once

#include "core/text_writer.hpp"

namespace rowcall {

// As append_json_escaped(), for text that is known to be UTF-8.
void write_json_escaped(TextWriter& out, std::string_view text);

}  // namespace rowcall
