#include "sinks/aws/credentials.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

#include "core/error.hpp"
#include "core/percent.hpp"
#include "core/scanner.hpp"
#include "core/text.hpp"
#include "sinks/aws/call.hpp"
#include "sinks/curl/url.hpp"
#include "sinks/shell/secret_command.hpp"

namespace rowcall::aws {
namespace {

constexpr Duration renewal_margin = std::chrono::minutes(5);
// Some sources hand out the same credentials until they have nearly expired.
constexpr Duration shortest_use = std::chrono::seconds(1);

std::string member_text(const Json& object, std::string_view name) {
  const Json* member = object.find(name);
  return member != nullptr ? member->text() : std::string();
}

// They go into headers.
Credentials validated(Credentials credentials) {
  hide(credentials.secret_access_key);
  hide(credentials.session_token);
  if (credentials.access_key_id.empty() || credentials.secret_access_key.empty())
    throw Error("the access key's id or its secret is missing");
  const std::string all =
      credentials.access_key_id + credentials.secret_access_key + credentials.session_token;
  if (!std::ranges::all_of(all, [](char c) { return c > ' ' && c <= '~'; }))
    throw Error("a key or the session token holds a space, or a character that is not printable ASCII");
  return credentials;
}

Time parse_expiration(std::string_view text) {
  Scanner reader(text);
  const int year = reader.number(4, 4, 9999);
  reader.expect("-");
  const int month = reader.number(2, 2, 12);
  reader.expect("-");
  const auto date = std::chrono::year(year) / month / reader.number(2, 2, 31);
  reader.require(reader.take("T") || reader.take(" "));
  Time time = std::chrono::sys_days(date) + reader.time_of_day(2);
  time -= reader.utc_offset().value_or(std::chrono::minutes(0));
  if (!date.ok() || !reader.has_read_all()) throw Error("the Expiration is not an ISO 8601 time");
  return time;
}

SecretSource::Fetched as_secret(Credentials fetched, const std::string& expiration) {
  const Credentials credentials = validated(std::move(fetched));
  SecretSource::Fetched secret{
      Json(Json::Array{credentials.access_key_id, credentials.secret_access_key, credentials.session_token})
          .dump()};
  if (expiration.empty()) return secret;
  const Time present = now();
  secret.good_until = parse_expiration(expiration);
  const Duration left = secret.good_until - present;
  secret.renew_at = present + std::max(left - std::min(left / 2, renewal_margin), shortest_use);
  return secret;
}

SecretSource::Fetched from_json(const std::string& text, const char* name_of_token) {
  const auto json = Json::try_parse(text);
  if (!json) throw Error("the answer is not JSON");
  return as_secret({member_text(*json, "AccessKeyId"), member_text(*json, "SecretAccessKey"),
                    member_text(*json, name_of_token)},
                   member_text(*json, "Expiration"));
}

// libcurl calls this at least once a second.
int give_up_if_unwanted(void* fetch, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return static_cast<shell::SecretFetch*>(fetch)->is_unwanted() ? 1 : 0;
}

std::string ask_issuer(const std::string& url, const curl::List& headers, std::string_view body,
                       bool is_local, Duration patience) {
  const curl::Target target{Secret(url, false)};
  curl::Url::parse(url, "http");
  shell::SecretFetch fetch;
  curl::Transfer transfer(target);
  if (is_local) transfer.set(CURLOPT_NOPROXY, "*");  // A proxy would see the credentials.
  transfer.set(CURLOPT_XFERINFOFUNCTION, &give_up_if_unwanted);
  transfer.set(CURLOPT_XFERINFODATA, &fetch);
  transfer.set(CURLOPT_NOPROGRESS, 0L);
  const Answer answer = call(transfer, headers, body, patience);
  if (answer.status != 200)
    throw Error(Fault::in(answer.body).reason(fmt::format("HTTP {}", answer.status)).sentence);
  return answer.body;
}

std::string sts_url(const std::string& region) {
  for (const char* name : {"AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"}) {
    if (!variable(name).empty()) return variable(name);
  }
  return fmt::format("https://sts.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "");
}

// The token's file is replaced as the token ages, so it is read for each request.
SecretSource::Fetched from_web_identity(const std::string& region, Duration patience) {
  const std::string session = variable("AWS_ROLE_SESSION_NAME");
  std::string form = "Action=AssumeRoleWithWebIdentity&Version=2011-06-15";
  append_percent_encoded(form += "&RoleArn=", variable("AWS_ROLE_ARN"));
  append_percent_encoded(form += "&RoleSessionName=", session.empty() ? "rowcall" : session);
  append_percent_encoded(form += "&WebIdentityToken=",
                         read_secret_file(variable("AWS_WEB_IDENTITY_TOKEN_FILE")));
  const std::string xml = ask_issuer(sts_url(region), {}, form, false, patience);
  const auto field = [&](const char* name) { return std::string(trimmed(element_text(xml, name))); };
  return as_secret({field("AccessKeyId"), field("SecretAccessKey"), field("SessionToken")},
                   field("Expiration"));
}

SecretSource::Fetched from_container(Duration patience) {
  const std::string file = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const std::string token =
      file.empty() ? variable("AWS_CONTAINER_AUTHORIZATION_TOKEN") : read_secret_file(file);
  if (token.find_first_of("\r\n") != std::string::npos)
    throw Error("the authorization token holds a line break");
  curl::List headers;
  if (!token.empty()) headers.add("Authorization: " + token);
  return from_json(ask_issuer(variable("AWS_CONTAINER_CREDENTIALS_FULL_URI"), headers, {}, true, patience),
                   "Token");
}

// A reload takes over the source of the configuration before it. It asks for new credentials, but the old
// ones serve until they expire if there are none to be had.
std::shared_ptr<SecretSource> lasting_source(const std::string& identity, SecretSource::Fetch fetch) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<SecretSource>> in_use;
  const std::lock_guard lock(mutex);
  std::erase_if(in_use, [](const auto& each) { return each.second.expired(); });
  std::shared_ptr<SecretSource> source = in_use[identity].lock();
  if (source) {
    source->note_refused(source->last());
  } else {
    in_use[identity] = source = SecretSource::fetched(std::move(fetch));
  }
  return source;
}

std::optional<Credentials> fetched(Section& aws, const std::string& origin, const std::string& identity,
                                   const SecretSource::Fetch& fetch) {
  const auto fetch_or_name_origin = [origin, fetch](Duration patience) {
    try {
      return fetch(patience);
    } catch (const Error& error) {
      throw Error(fmt::format("no AWS credentials from {}: {}", origin, error.what()));
    }
  };
  const SecretSource::Value last =
      aws.shared_source(origin + identity,
                        [&] { return lasting_source(origin + identity, fetch_or_name_origin); })
          ->last();
  if (!last) return std::nullopt;
  const Json parts = Json::parse(last->secret.reveal());
  return Credentials{parts.items()[0].text(), parts.items()[1].text(), parts.items()[2].text()};
}

std::optional<Credentials> from_keys(Section& aws) {
  aws.require("access_key_id");
  aws.require("secret_access_key");
  if (aws.has("command")) aws.error("command", "aws takes either keys or a command", "remove one of them");
  const auto id = aws.secret("access_key_id");
  const auto secret = aws.secret("secret_access_key");
  const auto token = aws.secret("session_token");
  if (!id || !secret) return std::nullopt;
  return aws.attempt(aws.table(), [&] {
    return validated({id->reveal(), secret->reveal(), token ? token->reveal() : ""});
  });
}

std::optional<Credentials> from_environment(Section& aws, const std::string& region) {
  if (!variable("AWS_ACCESS_KEY_ID").empty()) {
    return aws.attempt(aws.table(), [] {
      return validated(
          {variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"), variable("AWS_SESSION_TOKEN")});
    });
  }
  if (!variable("AWS_WEB_IDENTITY_TOKEN_FILE").empty()) {
    if (variable("AWS_ROLE_ARN").empty())
      aws.error(aws.table(), "AWS_WEB_IDENTITY_TOKEN_FILE is set, but AWS_ROLE_ARN is not");
    return fetched(aws, "the web identity token", region,
                   [region](Duration patience) { return from_web_identity(region, patience); });
  }
  if (!variable("AWS_CONTAINER_CREDENTIALS_FULL_URI").empty())
    return fetched(aws, "the container's address", "", from_container);
  aws.error(
      aws.table(), "there are no AWS credentials",
      variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").empty()
          ? "give aws an access_key_id and a secret_access_key, or a command; or set AWS's variables"
          : "rowcall has no built-in address to put before AWS_CONTAINER_CREDENTIALS_RELATIVE_URI; on ECS, "
            "make the entrypoint sh -c 'export AWS_CONTAINER_CREDENTIALS_FULL_URI="
            "http://ADDRESS$AWS_CONTAINER_CREDENTIALS_RELATIVE_URI; exec rowcall run', with the "
            "address of ECS's credentials endpoint");
  return std::nullopt;
}

}  // namespace

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<Credentials> read_credentials(Section& aws, const std::string& region) {
  if (aws.has("access_key_id") || aws.has("secret_access_key") || aws.has("session_token"))
    return from_keys(aws);
  const Section::Program program = aws.program("command");
  if (!aws.needs_secrets()) return std::nullopt;
  if (!aws.has("command")) return from_environment(aws, region);
  if (!program) return std::nullopt;
  return fetched(aws, "aws.command", aws.identity_of(aws.table()),
                 [program](Duration patience) { return from_json(program(patience), "SessionToken"); });
}

}  // namespace rowcall::aws
