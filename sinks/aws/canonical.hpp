#pragma once

#include <string>
#include <string_view>
#include <vector>

// libcurl's signer makes a request's canonical form, and older versions get parts of it wrong. Here a request
// is spelt so that the version in use arrives at the form that AWS computes.
namespace rowcall::aws {

// The same URL with its query sorted and encoded as the signature has it.
std::string with_canonical_query(std::string_view url);

struct SignedUrl {
  std::string url;     // For libcurl to connect to, and to sign.
  std::string target;  // For the request line; empty if that is the URL's own path and query.
};

// The query must be canonical already. Throws Error if the URL cannot be signed.
SignedUrl signed_url(const std::string& url, std::string_view service);

// Throws Error unless a request with headers of these names can be signed.
void require_signable_headers(std::vector<std::string> names);

}  // namespace rowcall::aws
