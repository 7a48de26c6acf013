#pragma once

#include <string>
#include <string_view>

#include "core/settings/secret.hpp"

// Signing as Standard Webhooks defines it.
namespace rowcall::http_client {

// The key in "whsec_BASE64". Throws Error, whose message never quotes it.
Secret signing_key(std::string_view secret);

// One of the signatures in the webhook-signature header.
std::string signature(const Secret& key, std::string_view id, std::string_view timestamp,
                      std::string_view body);

}  // namespace rowcall::http_client
