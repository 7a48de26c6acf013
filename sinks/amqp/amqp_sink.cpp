#include <fmt/core.h>

#include "core/error.hpp"
#include "sinks/amqp/amqp_connection.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

constexpr UrlScheme amqp_scheme{"amqp", "amqps", 5672, 5671};
constexpr std::size_t longest_name = 255;

std::string checked_name(std::string_view key, std::string name) {
  if (name.size() <= longest_name) return name;
  throw Error(fmt::format("{} has {} bytes, and AMQP allows {}", key, name.size(), longest_name));
}

class Amqp final : public Broker {
 public:
  explicit Amqp(AmqpSettings settings) : settings_(std::move(settings)) {}

  std::string address() const override {
    const BrokerUrl& endpoint = settings_.endpoint;
    return endpoint.path == "/" ? endpoint.address : endpoint.address + "/" + endpoint.path;
  }

  void route(Scope& scope, Message& message) const override {
    message.fields = {checked_name("exchange", settings_.exchange.render(scope, Escaping::name)),
                      checked_name("routing_key", settings_.routing_key.render(scope, Escaping::name))};
  }

  std::string describe(const Message& message) const override {
    const std::string& exchange = field_of(message, amqp_exchange);
    return fmt::format("exchange: {}\nrouting_key: {}\nmessage_id: {}\ncontent_type: {}\n",
                       exchange.empty() ? "(default)" : exchange, field_of(message, amqp_routing_key),
                       message.event->id.text(), settings_.content_type);
  }

  std::unique_ptr<BrokerConnection> connect(Deadline deadline) const override {
    return connect_amqp(settings_, deadline);
  }

 private:
  AmqpSettings settings_;
};

Template read_name(Section& section, std::string_view key) {
  Template name = section.text_template(key).value_or(Template::parse(""));
  try {
    checked_name(key, fixed_text(name).value_or(""));
  } catch (const Error& error) {
    section.error(key, error.what());
  }
  return name;
}

std::unique_ptr<Sink> parse_amqp_sink(const SinkInput& input) {
  Section& section = input.section;
  const auto endpoint = read_broker_url(section, amqp_scheme);
  AmqpSettings settings{.endpoint = endpoint.value_or(BrokerUrl()),
                        .tls = read_tls_files(section, endpoint, amqp_scheme),
                        .exchange = read_name(section, "exchange"),
                        .routing_key = read_name(section, "routing_key"),
                        .content_type = std::string(input.settings.body.content_type())};
  if (settings.endpoint.path.empty()) settings.endpoint.path.push_back('/');
  if (fixed_text(settings.exchange) == "" && fixed_text(settings.routing_key) == "") {
    section.error("routing_key", "give exchange, routing_key or both",
                  "routing_key alone is the name of a queue");
  }
  return broker_sink(input.settings, std::make_shared<Amqp>(std::move(settings)));
}

// clang-format off
SettingKeys amqp_keys() {
  using namespace forms;
  return broker_keys("`amqp://[USER:PASSWORD@]HOST[:5672][/VHOST]`, or `amqps://` with port 5671. The "
       "defaults are `guest` and the vhost `/`.", {
      {"exchange", text(), "A template. Default: the default exchange."},
      {"routing_key", text(), "A template. Without `exchange`, the name of a queue. Default: empty."}});
}
// clang-format on

}  // namespace

SinkType amqp_sink_type() {
  return {.parse = parse_amqp_sink, .keys = amqp_keys()};
}

}  // namespace rowcall
