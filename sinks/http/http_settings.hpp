#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sinks/aws/signer.hpp"
#include "sinks/curl/transfer.hpp"
#include "sinks/http/oauth.hpp"
#include "sinks/http/response_rules.hpp"
#include "sinks/named_values.hpp"
#include "sinks/sink.hpp"
#include "sinks/try_body.hpp"

namespace rowcall::http_client {

struct HttpSettings {
  // Problems go to the section.
  explicit HttpSettings(const SinkInput& input);

  SinkSettings common;
  curl::Target target;          // If the URL is a template, this has the part before its first hole.
  std::optional<Template> url;  // Nothing if it is the same for every event.
  std::string method;
  bool sends_body = true;
  TryBody body;
  std::vector<NamedValue> headers;  // With our defaults.
  std::vector<Secret> signing_keys;
  std::optional<OAuthSettings> oauth;
  std::optional<aws::Signer> aws;
  ResponseRules rules;
};

}  // namespace rowcall::http_client
