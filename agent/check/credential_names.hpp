#pragma once

#include <string_view>

namespace rowcall {

// Whether a column of this name seems to hold a password, its hash or salt, a token or a secret key. It goes
// by the name's words, in snake case or camel case: `pass_crypt` and `apiKey` do, `passenger` and
// `token_count` do not.
bool looks_like_credential(std::string_view name);

}  // namespace rowcall
