#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/sha256.hpp"
#include "sinks/curl/url.hpp"
#include "sinks/registry.hpp"
#include "sinks/sqs/sqs_connection.hpp"

namespace rowcall {
namespace {

constexpr std::size_t longest_fifo_id = 128;

// The ids of a group and of a message are printable ASCII without spaces. Any other goes by its digest.
std::string fifo_id(std::string_view name) {
  if (name.size() <= longest_fifo_id && std::ranges::all_of(name, [](char c) { return c > ' ' && c <= '~'; }))
    return std::string(name);
  return sha256_in_hex(name);
}

class Sqs final : public Broker {
 public:
  Sqs(SqsSettings settings, std::string name) : settings_(std::move(settings)), name_(std::move(name)) {}

  std::string address() const override { return settings_.queue_url.shown(); }

  void route(Scope& scope, Message& message) const override {
    if (!settings_.is_fifo) return;
    const std::string_view entity = scope.event().entity;
    std::string id = message.event->id.text();
    // Two sinks on one queue are refused, but a secret may come to name the other's queue at any time.
    if (message.has_sibling && settings_.queue_url.hidden()) id = fifo_id(id + '.' + name_);
    message.fields = {fifo_id(entity.empty() ? scope.job() : entity), std::move(id)};
  }

  WindowLimit window_limit() const override {
    return {most_in_sqs_batch, most_sqs_bytes - most_in_sqs_batch * sqs_attribute_bytes, settings_.is_fifo};
  }

  std::string describe(const Message& message) const override {
    return fmt::format("{}\n{}: {}\n{}", settings_.signer.description(), sqs_id_attribute,
                       message.event->id.text(),
                       settings_.is_fifo ? fmt::format("group: {}\n", field_of(message, 0)) : "");
  }

  std::unique_ptr<BrokerConnection> connect(Deadline deadline) const override {
    return connect_sqs(settings_, deadline);
  }

 private:
  SqsSettings settings_;
  std::string name_;
};

struct QueueUrl {
  Secret whole = Secret::withheld();
  Secret root = Secret::withheld();
  std::string host;
};

constexpr const char* queue_url_hint =
    R"(for example, queue_url = "https://sqs.eu-west-1.amazonaws.com/123456789012/orders")";

QueueUrl parse_queue_url(const Secret& url) {
  const std::string text = url.reveal().substr(0, url.reveal().find_last_not_of('/') + 1);
  if (text.starts_with("arn:")) throw Error("this is the queue's ARN, not its URL", queue_url_hint);
  if (text.find("{{") != std::string::npos)
    throw Error("a template cannot pick the queue", "give each queue a sink of its own, with a `when`");
  const curl::Url parts = curl::Url::parse(text, "http");
  const std::size_t path = text.find('/', text.find("://") + 3);
  if (path == std::string::npos || parts.has_login || text.find_first_of("?#") != std::string::npos)
    throw Error("it must end in the queue's name, and have no login or query", queue_url_hint);
  return {Secret(text, url.hidden()), Secret(text.substr(0, path + 1), url.hidden()), parts.host};
}

std::unique_ptr<Sink> parse_sqs_sink(const SinkInput& input) {
  Section& section = input.section;
  QueueUrl url;
  if (const auto written =
          section.require("queue_url", queue_url_hint) ? section.secret("queue_url") : std::nullopt)
    url = section.attempt(*section.get("queue_url"), [&] { return parse_queue_url(*written); }).value_or(url);
  const BodyFormat format = input.settings.body.format();
  SqsSettings settings{url.whole,
                       {url.root, section.path("ca_file").value_or(""), input.settings.timeout},
                       aws::Signer(section, url.host, "sqs"),
                       url.whole.reveal().ends_with(".fifo"),
                       format == BodyFormat::json || format == BodyFormat::ndjson};
  if (section.has("ca_file") && url.whole.reveal().starts_with("http://"))
    section.error("ca_file", "ca_file has no effect without TLS", "start the queue_url with https://");
  return broker_sink(input.settings, std::make_shared<Sqs>(std::move(settings), input.settings.name));
}

// clang-format off
SettingKeys sqs_keys() {
  using namespace forms;
  return {
      {"queue_url", secret(), "The queue's URL, or a secret. No template.", required},
      {"aws", aws::signer_form(),
       "The region and the credentials. Default: from the URL and the environment."},
      {"ca_file", text(), "A PEM file of the authorities to trust. Default: the system's."}};
}
// clang-format on

}  // namespace

SinkType sqs_sink_type() {
  return {.parse = parse_sqs_sink, .keys = sqs_keys()};
}

}  // namespace rowcall
