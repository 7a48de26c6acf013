#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/pg/identifier.hpp"

// How names are offered to people: in a form that they can paste into the configuration.
namespace rowcall::pg {

// `text` as a TOML string, such as "orders" or '"Order Details"'. Lua reads it the same way, unless it holds
// a control character.
std::string as_toml_string(std::string_view text);
std::string as_toml_list(const std::vector<Identifier>& names);

// These give `did you mean NEAREST?`, or nothing if no known name is close. Names are compared without their
// quotes.
std::string did_you_mean_column(std::string_view name, const std::vector<std::string>& known);
std::string did_you_mean_table(const QualifiedName& name, const std::vector<QualifiedName>& known);

}  // namespace rowcall::pg
