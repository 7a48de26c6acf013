#include "sinks/http/http_settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "core/error.hpp"
#include "core/version.hpp"
#include "sinks/aws/canonical.hpp"
#include "sinks/batch.hpp"
#include "sinks/curl/url.hpp"
#include "sinks/http/signature.hpp"

namespace rowcall::http_client {
namespace {

bool is_named(const NamedValue& header, const char* name) {
  return curl_strequal(header.name.c_str(), name) != 0;
}

void validate_header(const NamedValue& header) {
  const auto in_token = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("!#$%&'*+-.^_`|~").find(char(c)) != std::string_view::npos;
  };
  if (header.name.empty() || !std::ranges::all_of(header.name, in_token)) {
    throw Error("this is not a valid name for a header");
  }
  for (const char* own :
       {"Content-Length", "Transfer-Encoding", "webhook-id", "webhook-timestamp", "webhook-signature"}) {
    if (is_named(header, own)) throw Error("rowcall sets this header itself");
  }
  if (header.templated && is_named(header, "Host")) throw Error("a template cannot pick the host");
  const auto breaks_line = [](const std::string& text) {
    return text.find_first_of("\r\n") != std::string::npos;
  };
  if (breaks_line(header.constant.reveal()) ||
      (header.templated && std::ranges::any_of(header.templated->literals(), breaks_line))) {
    throw Error("a header cannot hold a line break");
  }
}

std::string_view content_type_of(const SinkInput& input) {
  const SinkSettings& sink = input.settings;
  if (sink.envelope == Envelope::cloudevents && sink.body.format() == BodyFormat::json) {
    if (input.section.has("batch_body")) return "application/json";
    if (sink.batch > 1) return "application/cloudevents-batch+json; charset=utf-8";
  }
  return sink.body.content_type();
}

std::vector<NamedValue> read_headers(const SinkInput& input, bool sends_body) {
  std::vector<NamedValue> headers = read_named_values(input, "headers", validate_header);
  const auto add_default = [&](const char* name, std::string value) {
    if (std::ranges::any_of(headers, [&](const auto& header) { return is_named(header, name); })) return;
    headers.push_back({name, std::nullopt, Secret(std::move(value), false)});
  };
  if (sends_body) add_default("Content-Type", std::string(content_type_of(input)));
  add_default("User-Agent", fmt::format("rowcall/{}", version()));
  return headers;
}

Template url_template(const Secret& url, const Vars& vars) {
  try {
    return Template::parse(url.reveal(), vars);
  } catch (const Error&) {
    if (url.hidden()) throw Error("the template in it is not valid");
    throw;
  }
}

curl::Url validate_url(const Template& url) {
  const std::vector<std::string>& literals = url.literals();
  std::string sample = literals[0];
  for (std::size_t index = 1; index < literals.size(); ++index) {
    const std::size_t scheme_end = literals[0].find("://");
    if (scheme_end == std::string::npos && literals[0].find('/') != std::string::npos) {
      throw Error("it must start with http:// or https://",
                  "if it starts with a var, put that into the var's value");
    }
    if (scheme_end == std::string::npos ||
        literals[0].find_first_of("/?", scheme_end + 3) == std::string::npos ||
        literals[0].find_first_of("/?", scheme_end + 3) == scheme_end + 3) {
      throw Error(
          "a template cannot pick the scheme, host or port",
          "templates work in the path and the query; only a plain {{ $Vars.NAME }} may stand before those");
    }
    if (sample.find('#') != std::string::npos)
      throw Error("a template after # would never be sent", "write # as %23");
    sample += "x" + literals[index];
  }
  return curl::Url::parse(sample, "http");
}

// Gives the URL's parts, if they are known.
curl::Url read_url(const SinkInput& input, HttpSettings& settings) {
  Section& section = input.section;
  if (!section.require("url")) return {};
  const auto url = section.secret("url");
  settings.target.url = Secret::withheld();
  if (!url) return {};
  const Setting& written = *section.get("url");
  const auto known = section.attempt(written, [&] {
    const Template text = url_template(*url, section.vars());
    curl::Url parts = validate_url(text);
    refuse_template_in_batch(input, written, text);
    section.note_names(text.holes(), written);
    settings.target.url = Secret(text.literals()[0], url->hidden());
    if (!text.holes().empty()) settings.url = text;
    return parts;
  });
  return known.value_or(curl::Url());
}

std::vector<Secret> read_signing_keys(Section& section) {
  std::vector<Secret> keys;
  const Setting* written = section.get("signing_secret");
  if (written == nullptr) return keys;
  if (written->items().empty())
    section.error(*written, "signing_secret is empty", "remove it to sign nothing");
  for (const Setting& item : written->items()) {
    const auto secret = section.secret(item);
    section.attempt(
        item, [&] { return keys.emplace_back(secret ? signing_key(secret->reveal()) : Secret::withheld()); });
  }
  return keys;
}

void read_aws(Section& section, const curl::Url& parts, HttpSettings& settings) {
  if (section.has("oauth2"))
    section.error("aws", "aws and oauth2 cannot be used together", "keep one of them");
  settings.aws.emplace(section, parts.host);
  std::vector<std::string> names{"webhook-id", "webhook-signature", "webhook-timestamp"};
  if (!settings.aws->digest_header({}).empty()) names.emplace_back(aws::digest_header_name);
  for (const NamedValue& header : settings.headers) {
    if (!is_named(header, "User-Agent")) names.push_back(header.name);
  }
  if (const Setting* headers = section.get("headers")) {
    section.attempt(*headers, [&] {
      aws::require_signable_headers(names);
      return true;
    });
  }
  if (parts.host.empty() || settings.url) return;
  Secret& url = settings.target.url;
  url = Secret(aws::with_canonical_query(url.reveal()), url.hidden());
  section.attempt(*section.get("url"),
                  [&] { return aws::signed_url(url.reveal(), settings.aws->service()); });
}

curl::Pem read_pem(Section& section, std::string_view key) {
  const Setting* value = section.get(key);
  if (value != nullptr && value->type == Setting::Type::table)
    return {{}, section.secret(key).value_or(Secret())};
  return {section.input_file(key).value_or("")};
}

}  // namespace

HttpSettings::HttpSettings(const SinkInput& input)
    : common(input.settings), body(input, TryBody::Joining::json_array), rules(input.section) {
  Section& section = input.section;
  const curl::Url parts = read_url(input, *this);
  target.timeout = common.timeout;
  method = section.choice("method").value_or("");
  sends_body = method != "GET" || !common.body_is_default || common.batch > 1;
  headers = read_headers(input, sends_body);
  signing_keys = read_signing_keys(section);

  target.ca_file = section.input_file("ca_file").value_or("");
  target.client_cert = read_pem(section, "client_cert");
  target.client_key = read_pem(section, "client_key");
  if (section.has("client_key")) section.require("client_cert", "client_key is the key of that certificate");

  oauth = OAuthSettings::read(section, target);
  const auto authorizes = [](const NamedValue& header) { return is_named(header, "Authorization"); };
  for (const char* key : {"oauth2", "aws"}) {
    if (!section.has(key) || (!parts.has_login && std::ranges::none_of(headers, authorizes))) continue;
    section.error(key, fmt::format("{} sets the Authorization header itself", key),
                  parts.has_login ? "remove the login from the url" : "remove it from headers");
  }
  if (section.has("aws")) read_aws(section, parts, *this);
  for (const char* key : {"ca_file", "client_cert"}) {
    if (parts.scheme == "http" && !(oauth && oauth->uses_tls) && section.has(key)) {
      section.error(key, fmt::format("{} has no effect without TLS", key), "start the url with https://");
    }
  }
}

}  // namespace rowcall::http_client
