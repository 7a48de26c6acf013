#include "sinks/http/oauth.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "core/base64.hpp"
#include "core/error.hpp"
#include "core/percent.hpp"
#include "core/version.hpp"
#include "sinks/curl/url.hpp"
#include "sinks/excerpt.hpp"
#include "sinks/shortage.hpp"

namespace rowcall::http_client {
namespace {

constexpr Duration longest_token_wait = std::chrono::seconds(30);
constexpr Duration renewal_margin = std::chrono::minutes(1);
constexpr std::size_t longest_token_response = 100'000;

std::string form_encoded(std::string_view text) {
  std::string encoded;
  append_percent_encoded(encoded, text);
  return encoded;
}

std::string basic_credentials(const OAuthSettings& settings) {
  return base64(form_encoded(settings.client_id.reveal()) + ":" +
                form_encoded(settings.client_secret.reveal()));
}

std::string member_text(const Json& object, std::string_view name) {
  const Json* member = object.find(name);
  return member != nullptr ? member->text() : std::string();
}

Grant no_grant(const Reason& why, std::optional<Duration> pause = std::nullopt) {
  return {.refusal = Outcome::unreachable("cannot get an OAuth token: " + why, pause)};
}

std::size_t keep_token_response(char* data, std::size_t /*one*/, std::size_t size, void* body) {
  return static_cast<std::string*>(body)->append(data, size).size() <= longest_token_response ? size : 0;
}

// Servers spell "Bearer" in many ways, so only the registered types that are something else are refused.
bool is_no_bearer_token(const std::string& type) {
  return std::ranges::any_of(std::array{"mac", "DPoP", "PoP", "N_A"},
                             [&](const char* other) { return curl_strequal(type.c_str(), other) != 0; });
}

std::vector<std::pair<std::string, Secret>> read_form(Section& keys) {
  std::vector<std::pair<std::string, Secret>> form;
  const Setting* table = keys.get("form");
  if (table == nullptr || !keys.nested(*table)) return form;
  for (const Setting& field : table->children) {
    const Secret value = keys.secret(field).value_or(Secret::withheld());
    if (field.key == "grant_type" || field.key == "client_id" || field.key == "client_secret" ||
        field.key == "scope") {
      keys.error(field, fmt::format("form: rowcall sets {} itself", field.key),
                 field.key == "grant_type" ? "it is always client_credentials" : "write it beside token_url");
    } else if (!value.hidden() && value.reveal().find("{{") != std::string::npos) {
      keys.error(field,
                 fmt::format("form: {} cannot be a template, since all events share one token", field.key));
    }
    form.emplace_back(field.key, value);
  }
  return form;
}

}  // namespace

std::optional<OAuthSettings> OAuthSettings::read(Section& section, const curl::Target& sink) {
  auto keys = section.nested("oauth2");
  if (!keys) return std::nullopt;
  const auto required = [&](const char* key) {
    return keys->require(key, "oauth2 needs token_url, client_id and client_secret") ? keys->secret(key)
                                                                                     : std::nullopt;
  };
  OAuthSettings settings{sink};
  // The other half of a try's time is for its own request.
  settings.target.timeout = std::clamp(sink.timeout / 2, Duration(1), longest_token_wait);
  settings.target.url = Secret::withheld();
  if (const auto url = required("token_url")) {
    settings.target.url = *url;
    const auto parts = keys->attempt(*keys->get("token_url"), [&] {
      if (url->reveal().find("{{") != std::string::npos)
        throw Error("a template cannot pick the token server");
      return curl::Url::parse(url->reveal(), "http");
    });
    settings.uses_tls = parts && parts->scheme == "https";
  }
  settings.client_id = required("client_id").value_or(Secret::withheld());
  settings.client_secret = required("client_secret").value_or(Secret());
  for (const std::string& scope : keys->list("scope").value_or(std::vector<std::string>()))
    settings.scope.append(settings.scope.empty() ? "" : " ").append(scope);
  settings.form = read_form(*keys);
  keys->refuse_unknown_keys();

  const std::string& secret = settings.client_secret.reveal();
  if (secret.empty()) return settings;
  hide(secret);
  hide(basic_credentials(settings));
  return settings;
}

std::string OAuthSettings::description() const {
  std::string text = fmt::format("\noauth2: a token from {} for the client {}{}", target.url.shown(),
                                 client_id.shown(), scope.empty() ? "" : ", with the scope " + scope);
  for (const auto& [name, value] : form) text += fmt::format("\noauth2.form.{}: {}", name, value.shown());
  return text;
}

Grant Grant::from(const Response& response, Time asked) {
  const Json answer = Json::try_parse(response.body).value_or(Json());
  // No more of the body is shown than these two members, since it may hold a token or repeat the request.
  const std::string code = member_text(answer, "error");
  const std::string description = member_text(answer, "error_description");
  const auto refusal = [&](const std::string& own) {
    // Any code but the RFC's own is the server's word.
    constexpr std::array<std::string_view, 6> known{"invalid_request",        "invalid_client",
                                                    "invalid_grant",          "unauthorized_client",
                                                    "unsupported_grant_type", "invalid_scope"};
    return with_excerpt(std::ranges::count(known, code) > 0 ? own + ": " + code : with_excerpt(own, code),
                        description);
  };
  if (response.status < 200 || response.status >= 300)
    return no_grant(refusal(fmt::format("HTTP {}", response.status)), response.retry_after);

  Grant grant{member_text(answer, "access_token")};
  if (grant.token.empty()) return no_grant(refusal("the answer is not JSON with an access_token"));
  if (!std::ranges::all_of(grant.token, [](char c) { return c >= ' ' && c <= '~'; }))
    return no_grant("the access_token has characters that cannot stand in a header");
  if (const std::string type = member_text(answer, "token_type"); is_no_bearer_token(type))
    return no_grant(with_excerpt("its type is not \"Bearer\"", type));
  // Some servers write the number as a string.
  const std::string expires_in = member_text(answer, "expires_in");
  int seconds = 0;
  if (std::from_chars(expires_in.data(), expires_in.data() + expires_in.size(), seconds).ec == std::errc() &&
      seconds > 0) {
    const Duration lifetime = std::chrono::seconds(seconds);
    grant.renew_at = asked + lifetime - std::min(lifetime / 2, renewal_margin);
  }
  return grant;
}

std::shared_future<Grant> TokenSource::grant(const Grant* refused) {
  const std::lock_guard lock(mutex_);
  if (current_.valid()) {
    if (current_.wait_for(Duration(0)) != std::future_status::ready) return current_;
    const Grant& last = current_.get();
    if (&last != refused && !last.token.empty() && now() < last.renew_at.value_or(Time::max()))
      return current_;
  }
  current_ = std::async(std::launch::async, [this] { return fetch(); });
  return current_;
}

// The RFC has every server take the credentials as a Basic login, yet some take them only in the body.
Grant TokenSource::fetch() {
  try {
    const auto began = Stopwatch::now();
    const bool in_body = credentials_in_body_;
    const Answer first = ask(in_body, settings_.target.timeout);
    const Duration left = settings_.target.timeout - since(began);
    if (!first.may_want_other_login || left <= Duration(0)) return first.grant;
    const Answer second = ask(!in_body, left);
    if (!second.grant.token.empty()) credentials_in_body_ = !in_body;
    const bool tells_more = !second.may_want_other_login || (second.names_error && !first.names_error);
    return tells_more ? second.grant : first.grant;
  } catch (const std::exception& failure) {
    return no_grant(outcome_of_exception(failure).reason);
  }
}

TokenSource::Answer TokenSource::ask(bool credentials_in_body, Duration timeout) const {
  curl::List headers;
  headers.add("Accept: application/json");
  headers.add(fmt::format("User-Agent: rowcall/{}", version()));
  std::string form = "grant_type=client_credentials";
  if (!settings_.scope.empty()) form += "&scope=" + form_encoded(settings_.scope);
  for (const auto& [name, value] : settings_.form)
    form += fmt::format("&{}={}", form_encoded(name), form_encoded(value.reveal()));
  if (credentials_in_body) {
    form += fmt::format("&client_id={}&client_secret={}", form_encoded(settings_.client_id.reveal()),
                        form_encoded(settings_.client_secret.reveal()));
  } else {
    headers.add("Authorization: Basic " + basic_credentials(settings_));
  }

  Response response;
  curl::Transfer transfer(settings_.target);
  transfer.set(CURLOPT_TIMEOUT_MS, static_cast<long>(timeout.count()));
  transfer.set(CURLOPT_HTTPHEADER, headers.get());
  transfer.set(CURLOPT_POSTFIELDS, form.c_str());
  transfer.set(CURLOPT_WRITEFUNCTION, &keep_token_response);
  transfer.set(CURLOPT_WRITEDATA, &response.body);
  const Time asked = now();
  const CURLcode code = curl_easy_perform(transfer.handle());
  if (response.body.size() > longest_token_response) return {no_grant("the answer is longer than 100 kB")};
  if (code != CURLE_OK) return {no_grant(transfer.outcome_of(code).reason)};

  response.status = transfer.status();
  response.retry_after = transfer.retry_after();
  const std::string error = member_text(Json::try_parse(response.body).value_or(Json()), "error");
  // Such servers refuse a Basic login with any 4xx, with or without a code, or with 200 and an error.
  const bool is_refusal = response.status / 100 == 4 ? response.status != 408 && response.status != 429
                                                     : response.status == 200 && !error.empty();
  Grant grant = Grant::from(response, asked);
  const bool may_want_other_login = grant.token.empty() && is_refusal && error != "invalid_scope";
  return {std::move(grant), may_want_other_login, !error.empty()};
}

}  // namespace rowcall::http_client
