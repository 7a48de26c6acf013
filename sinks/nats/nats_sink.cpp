#include <fmt/core.h>

#include <algorithm>

#include "core/error.hpp"
#include "sinks/nats/nats_connection.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

constexpr UrlScheme nats_scheme{"nats", "tls", 4222, 4222};
// The server hangs up on a protocol line of more than 4096 bytes, of which the subject is a part.
constexpr std::size_t longest_subject = 3900;

bool is_space_or_wildcard(char byte) {
  return static_cast<unsigned char>(byte) <= ' ' || byte == '\x7f' || byte == '*' || byte == '>';
}

// A value stays within one token, and cannot name a $ subject of the server's own API.
void append_encoded(std::string& subject, std::string_view value) {
  for (const char byte : value) {
    if (is_space_or_wildcard(byte) || byte == '.' || byte == '$' || byte == '%') {
      subject += fmt::format("%{:02X}", static_cast<unsigned char>(byte));
    } else {
      subject += byte;
    }
  }
}

class Nats final : public Broker {
 public:
  explicit Nats(NatsSettings settings) : settings_(std::move(settings)) {}

  std::string address() const override { return settings_.endpoint.address; }

  void route(Scope& scope, Message& message) const override {
    const auto& literals = settings_.subject.literals();
    const auto& holes = settings_.subject.holes();
    std::string subject = literals.front();
    for (std::size_t i = 0; i < holes.size(); ++i) {
      const std::string value = holes[i].evaluate(scope).value_or(Json()).text();
      if (value.empty()) {
        // Throws the error that every name gives for a missing value.
        settings_.subject.render(scope, Escaping::name);
      }
      append_encoded(subject, value);
      subject += literals[i + 1];
    }
    if (subject.size() > longest_subject) {
      throw Error(fmt::format("subject has {} bytes, and NATS allows {}", subject.size(), longest_subject));
    }
    message.fields.emplace_back(std::move(subject));
  }

  std::string describe(const Message& message) const override {
    return fmt::format("subject: {}\nNats-Msg-Id: {}\n", field_of(message, 0), message.event->id.text());
  }

  std::unique_ptr<BrokerConnection> connect(Deadline deadline) const override {
    return connect_nats(settings_, deadline);
  }

 private:
  NatsSettings settings_;
};

bool is_valid_subject(const Template& subject) {
  std::string sample;
  for (const std::string& literal : subject.literals()) sample += literal + "x";
  sample.back() = '.';
  return !sample.starts_with('.') && sample.find("..") == std::string::npos &&
         std::ranges::none_of(sample, is_space_or_wildcard);
}

std::unique_ptr<Sink> parse_nats_sink(const SinkInput& input) {
  Section& section = input.section;
  const auto endpoint = read_broker_url(section, nats_scheme);
  NatsSettings settings{.endpoint = endpoint.value_or(BrokerUrl()),
                        .tls = read_tls_files(section, endpoint, nats_scheme),
                        .sink = input.settings.name};
  if (endpoint && endpoint->user && !endpoint->password) hide(*endpoint->user);
  if (endpoint && endpoint->password && !endpoint->user) {
    section.error("url", "url has a password but no user", "a token is written nats://TOKEN@HOST");
  }
  if (!settings.endpoint.path.empty()) {
    section.error("url", "url cannot have a path", "the subject is a key of its own");
  }
  section.require("subject", "for example, subject = \"orders.created\"");
  if (auto subject = section.text_template("subject")) {
    if (!is_valid_subject(*subject)) {
      section.error("subject",
                    "subject must be words joined by dots, without spaces or the wildcards * and >");
    }
    settings.subject = std::move(*subject);
  }
  return broker_sink(input.settings, std::make_shared<Nats>(std::move(settings)));
}

// clang-format off
SettingKeys nats_keys() {
  return broker_keys("`nats://[USER:PASSWORD@]HOST[:4222]` or `nats://TOKEN@HOST`; `tls://` for TLS.", {
      {"subject", forms::text(),
       "A template. A stream must capture it, since plain NATS gives no acknowledgement.", forms::required}});
}
// clang-format on

}  // namespace

SinkType nats_sink_type() {
  return {.parse = parse_nats_sink, .keys = nats_keys()};
}

}  // namespace rowcall
