#include "core/error.hpp"
#include "sinks/http/http_channel.hpp"
#include "sinks/http/http_settings.hpp"
#include "sinks/http/request.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

class HttpSink final : public Sink {
 public:
  explicit HttpSink(const SinkInput& input) : settings_(input), borrower_{settings_.common.concurrency} {
    if (settings_.oauth) tokens_ = std::make_unique<http_client::TokenSource>(*settings_.oauth);
  }

  Traits traits() const override {
    return {.events_per_try = settings_.common.batch, .may_write_back = true};
  }

  void render(Scope& scope, Message& message) const override {
    if (settings_.sends_body) settings_.body.render(scope, message);
    http_client::render_fields(settings_, scope, message);
  }

  std::unique_ptr<Channel> open(SinkHost& /*host*/) const override {
    return std::make_unique<http_client::HttpChannel>(settings_, borrower_, tokens_.get());
  }

  std::string preview(const Message& message, SinkHost& /*host*/) const override {
    return http_client::describe_request(settings_, message);
  }

  std::vector<Problem> check() const override {
    std::vector<Problem> problems;
    if (const auto fault = http_client::OutgoingRequest(settings_).transfer().probe())
      problems.push_back(problem_of(settings_.common, Error("cannot connect: " + *fault)));
    if (!tokens_) return problems;
    const std::shared_future<http_client::Grant> grant = tokens_->grant();
    if (grant.get().token.empty()) {
      problems.push_back(
          problem_of(settings_.common, Error(grant.get().refusal.reason, "look at the keys of its oauth2")));
    }
    return problems;
  }

 private:
  http_client::HttpSettings settings_;
  curl::MultiPool::Borrower borrower_;
  std::unique_ptr<http_client::TokenSource> tokens_;
};

// clang-format off
SettingKeys http_keys() {
  using namespace forms;
  const SettingForm statuses = one_or_more(integer(200, 599));
  const SettingForm oauth2 = table({
      {"token_url", secret(), "Where to ask for a token.", required},
      {"client_id", secret(), "The client's id.", required},
      {"client_secret", secret(), "The client's secret.", required},
      {"scope", one_or_more(text()), "The scopes to ask for."},
      {"form", map_of(secret()), "Further fields of the token request, such as audience: texts or secrets."}});
  return {
      {"url", secret(),
       "`http://` or `https://`; may be a secret. Templates work in the path and query. A "
       "[var](jobs-in-git.md#values-that-differ) may give the scheme and host.", required},
      {"method", choice({"POST", "PUT", "PATCH", "DELETE", "GET"}),
       "`POST`, `PUT`, `PATCH`, `DELETE` or `GET`. A GET has a body only with `body` or `batch`.", by_default("POST")},
      {"headers", map_of(secret()),
       "Templates or secrets. They may replace `Content-Type` and `User-Agent`."},
      {"delivered_on", statuses, "Statuses that count as delivered, beside 2xx."},
      {"reject_on", statuses, "Statuses that make a failed run at once, with no further try."},
      {"unreachable_on", statuses, "Statuses that mean an [outage](delivery.md#outages).",
       by_default(Json::Array{401, 403, 408, 429, 502, 503, 504, 521, 522, 523, 524})},
      {"expect", text(), "A [condition](#responses) on the JSON of a 2xx response."},
      {"oauth2", oauth2, "Gets a bearer token by [OAuth](#oauth)."},
      {"aws", aws::signer_form(), "Signs each request for an [AWS](#aws) service."},
      {"signing_secret", one_or_more(secret()),
       "`whsec_` and a key in base64, or a list of them, for [signatures](#signatures)."},
      {"ca_file", text(),
       "A PEM file of the only authorities to trust. Verification cannot be turned off. Default: "
       "`$SSL_CERT_FILE`, or the system's authorities."},
      {"client_cert", secret(),
       "PEM, each as a path or a secret. The key must not be encrypted, and may be in the certificate's "
       "file."},
      {"client_key", secret(),
       "PEM, each as a path or a secret. The key must not be encrypted, and may be in the certificate's "
       "file."}};
}
// clang-format on

}  // namespace

SinkType http_sink_type() {
  return {.parse = make_sink<HttpSink>, .keys = http_keys(), .takes_batch = true, .gives_answer = true};
}

}  // namespace rowcall
