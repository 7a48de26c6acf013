#include "sinks/broker/broker_url.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "sinks/curl/url.hpp"

namespace rowcall {

BrokerUrl parse_broker_url(const std::string& url, const UrlScheme& scheme) {
  const auto malformed = [&](std::string_view why) {
    return Error(fmt::format("url {}", why),
                 fmt::format("write {}://USER:PASSWORD@HOST:PORT, and percent-encode any @ / ? # or % in the "
                             "password",
                             scheme.plain));
  };
  if (url.find("{{") != std::string::npos) throw malformed("cannot be a template");
  const Handle<CURLU, curl_url_cleanup> parsed(curl_url());
  const auto part = [&](CURLUPart which) { return curl::part_of(parsed.get(), which, CURLU_URLDECODE); };
  const auto raw_part = [&](CURLUPart which) { return curl::part_of(parsed.get(), which, 0).value_or(""); };

  const CURLUcode code =
      curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), CURLU_NON_SUPPORT_SCHEME | CURLU_PATH_AS_IS);
  // An @ in the path is the end of a password with a slash in it.
  if (code != CURLUE_OK || raw_part(CURLUPART_PATH).find('@') != std::string::npos) {
    throw malformed("is not the URL of one server");
  }
  const std::string name = raw_part(CURLUPART_SCHEME);
  if (name != scheme.plain && name != scheme.secure) {
    throw malformed(fmt::format("must start with {}:// or {}://", scheme.plain, scheme.secure));
  }
  if (url.find_first_of("?#") != std::string::npos) throw malformed("cannot have a query or a fragment");

  BrokerUrl endpoint;
  endpoint.secure = name == scheme.secure;
  const std::string host = raw_part(CURLUPART_HOST);
  endpoint.host = host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
  const auto port = part(CURLUPART_PORT);
  endpoint.port = port ? std::stoi(*port) : (endpoint.secure ? scheme.secure_port : scheme.plain_port);
  endpoint.user = part(CURLUPART_USER);
  if (endpoint.user == "") endpoint.user.reset();
  endpoint.password = part(CURLUPART_PASSWORD);
  if (endpoint.password == "") endpoint.password.reset();
  endpoint.path = part(CURLUPART_PATH).value_or("/").substr(1);
  endpoint.address = fmt::format("{}://{}:{}", name, host, endpoint.port);
  if (endpoint.password) {
    hide(*endpoint.password);
    hide(raw_part(CURLUPART_PASSWORD));
  }
  return endpoint;
}

// clang-format off
SettingKeys broker_keys(const char* url, const SettingKeys& own) {
  using namespace forms;
  SettingKeys keys{
      {"url", secret(), url, required},
      {"ca_file", text(), "A PEM file of the authorities to trust. Default: the system's."},
      {"client_cert", text(), "A file with a certificate to show to the server."},
      {"client_key", text(), "A file with its private key, not encrypted. Default: in `client_cert`."}};
  keys.insert(keys.end(), own.begin(), own.end());
  return keys;
}
// clang-format on

std::optional<BrokerUrl> read_broker_url(Section& section, const UrlScheme& scheme) {
  if (!section.require("url", fmt::format("for example, url = \"{}://localhost\"", scheme.plain))) {
    return std::nullopt;
  }
  const auto url = section.secret("url");
  if (!url) return std::nullopt;
  try {
    return parse_broker_url(url->reveal(), scheme);
  } catch (const Error& error) {
    section.error("url", error.what(), error.hint());
    return std::nullopt;
  }
}

TlsFiles read_tls_files(Section& section, const std::optional<BrokerUrl>& endpoint, const UrlScheme& scheme) {
  const auto read = [&](std::string_view key) {
    std::string path = section.input_file(key).value_or("");
    if (path.empty()) return path;
    if (endpoint && !endpoint->secure) {
      section.error(key, fmt::format("{} needs a url that starts with {}://", key, scheme.secure));
    } else if (section.needs_secrets() && ::access(path.c_str(), R_OK) != 0) {
      section.error(key, fmt::format("cannot read {}: {}", path, std::generic_category().message(errno)));
    }
    return path;
  };
  TlsFiles files{read("ca_file"), read("client_cert"), read("client_key")};
  if (files.client_key.empty()) {
    files.client_key = files.client_cert;
  } else {
    section.require("client_cert", "client_key is the key of that certificate");
  }
  return files;
}

}  // namespace rowcall
