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

}  // namespace

std::unique_ptr<Sink> parse_http_sink(const SinkInput& input) {
  return std::make_unique<HttpSink>(input);
}

}  // namespace rowcall
