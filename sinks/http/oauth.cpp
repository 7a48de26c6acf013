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
  keys->refuse_unknown_keys();

  const std::string& secret = settings.client_secret.reveal();
  if (secret.empty()) return settings;
  hide(secret);
  hide(basic_credentials(settings));
  return settings;
}

std::string OAuthSettings::description() const {
  return fmt::format("\noauth2: a token from {} for the client {}{}", target.url.shown(), client_id.shown(),
                     scope.empty() ? "" : ", with the scope " + scope);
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
  if (const std::string type = member_text(answer, "token_type");
      !type.empty() && curl_strequal(type.c_str(), "bearer") == 0) {
    return no_grant(with_excerpt("its type is not \"Bearer\"", type));
  }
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
    bool client_is_unknown = false;
    Grant first = ask(in_body, settings_.target.timeout, client_is_unknown);
    const Duration left = settings_.target.timeout - since(began);
    if (!client_is_unknown || left <= Duration(0)) return first;
    Grant second = ask(!in_body, left, client_is_unknown);
    if (!second.token.empty()) credentials_in_body_ = !in_body;
    return client_is_unknown ? std::move(first) : std::move(second);
  } catch (const std::exception& failure) {
    return no_grant(outcome_of_exception(failure).reason);
  }
}

Grant TokenSource::ask(bool credentials_in_body, Duration timeout, bool& client_is_unknown) const {
  curl::List headers;
  headers.add("Accept: application/json");
  headers.add(fmt::format("User-Agent: rowcall/{}", version()));
  std::string form = "grant_type=client_credentials";
  if (!settings_.scope.empty()) form += "&scope=" + form_encoded(settings_.scope);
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
  client_is_unknown = false;
  if (response.body.size() > longest_token_response) return no_grant("the answer is longer than 100 kB");
  if (code != CURLE_OK) return no_grant(transfer.outcome_of(code).reason);

  response.status = transfer.status();
  response.retry_after = transfer.retry_after();
  const std::string error = member_text(Json::try_parse(response.body).value_or(Json()), "error");
  client_is_unknown = response.status == 401 ||
                      (response.status == 400 && (error == "invalid_client" || error == "invalid_request"));
  return Grant::from(response, asked);
}

}  // namespace rowcall::http_client
