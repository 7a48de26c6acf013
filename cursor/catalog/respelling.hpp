#pragma once

#include <string>

#include "core/event/json.hpp"

// ALTER TYPE changes the JSON of an enum's or a composite type's values without a write of any row. It is
// pure.
//
// A column's `definition` is [its type, {type: {"of", "made", "labels", "attributes"}}]. An array or a domain
// is `of` another type. Labels and attributes are listed by number, which holds while `made` stays the same.
namespace rowcall {

// Gives what has become of the labels and attributes between two definitions, or null if values stay the
// same.
Json respelling_between(const std::string& before, const std::string& after);

// Gives a value from before that as it is written now.
Json respelled(const Json& value, const Json& respelling);

}  // namespace rowcall
