#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/settings/section.hpp"

namespace rowcall {

struct UrlScheme {
  std::string_view plain;
  std::string_view secure;
  int plain_port = 0;
  int secure_port = 0;
};

// A broker's URL, percent-decoded.
struct BrokerUrl {
  bool secure = false;
  std::string host;  // An IPv6 address has no brackets.
  int port = 0;
  std::optional<std::string> user;
  std::optional<std::string> password;
  std::string path;     // Without the first slash.
  std::string address;  // "scheme://host:port"
};

// Hides the password, and never repeats the URL in the Error that it throws.
BrokerUrl parse_broker_url(const std::string& url, const UrlScheme& scheme);

// The keys that are read here, and a type's own. `url` describes that key.
SettingKeys broker_keys(const char* url, const SettingKeys& own);

// Reads the required key `url`.
std::optional<BrokerUrl> read_broker_url(Section& section, const UrlScheme& scheme);

// Each is empty if not given.
struct TlsFiles {
  std::string ca_file;
  std::string client_cert;
  std::string client_key;
};

// Reads the keys of the same names, which a URL without TLS cannot have.
TlsFiles read_tls_files(Section& section, const std::optional<BrokerUrl>& endpoint, const UrlScheme& scheme);

}  // namespace rowcall
