#pragma once

#include <optional>
#include <string>

#include "core/settings/section.hpp"

namespace rowcall::aws {

struct Credentials {
  std::string access_key_id;
  std::string secret_access_key;
  std::string session_token;  // Empty for keys that do not expire.
};

// From the table `aws`, or else from where the environment says. Those that are fetched are a secret that
// changes, so they are nothing until their first use. Problems go to the section.
std::optional<Credentials> read_credentials(Section& aws, const std::string& region);

// Empty if it is not set.
std::string variable(const char* name);

}  // namespace rowcall::aws
