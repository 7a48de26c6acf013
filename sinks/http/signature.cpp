#include "sinks/http/signature.hpp"

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>

#include "core/base64.hpp"
#include "core/error.hpp"

namespace rowcall::http_client {

Secret signing_key(std::string_view secret) {
  constexpr std::string_view prefix = "whsec_";
  if (secret.starts_with(prefix)) secret.remove_prefix(prefix.size());
  hide(secret);
  const std::string text(secret.substr(0, secret.find_last_not_of('=') + 1));
  const auto key = base64_decoded(text);
  if (!key || key->empty() || text.size() % 4 == 1 || text.find_first_of("= \t\r\n") != text.npos) {
    throw Error("it must be \"whsec_\" and a key in base64",
                "make one with: echo whsec_$(openssl rand -base64 32)");
  }
  return {*key, true};
}

std::string signature(const Secret& key, std::string_view id, std::string_view timestamp,
                      std::string_view body) {
  const std::string content = fmt::format("{}.{}.{}", id, timestamp, body);
  std::array<char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  if (HMAC(EVP_sha256(), key.reveal().data(), static_cast<int>(key.reveal().size()),
           reinterpret_cast<const unsigned char*>(content.data()), content.size(),
           reinterpret_cast<unsigned char*>(digest.data()), &size) == nullptr) {
    throw Error("OpenSSL cannot compute HMAC-SHA256");
  }
  return "v1," + base64({digest.data(), size});
}

}  // namespace rowcall::http_client
