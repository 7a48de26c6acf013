#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sinks/curl/transfer.hpp"
#include "sinks/named_values.hpp"
#include "sinks/sink.hpp"

namespace rowcall::http_client {

// A certificate or a key: the name of its file, or its text from a secret.
struct Pem {
  std::string path;
  Secret text;
};

struct HttpSettings {
  // Problems go to the section.
  explicit HttpSettings(const SinkInput& input);

  SinkSettings common;
  curl::Target target;          // If the URL is a template, this has the part before its first hole.
  std::optional<Template> url;  // Nothing if it is the same for every event.
  std::string method;
  bool sends_body = true;
  std::vector<NamedValue> headers;  // With our defaults.
  std::optional<Secret> signing_key;
  Pem client_cert;
  Pem client_key;
};

}  // namespace rowcall::http_client
