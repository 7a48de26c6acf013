#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "sinks/kafka/kafka_connection.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

constexpr std::size_t longest_topic = 249;
constexpr Duration longest_topic_creation = std::chrono::seconds(5);

struct ReservedProperty {
  std::string_view name;
  std::string_view hint;
};

constexpr std::array<ReservedProperty, 7> reserved_properties{{
    {"bootstrap.servers", "use brokers"},
    {"metadata.broker.list", "use brokers"},
    {"test.mock.num.brokers", "use brokers"},
    {"message.timeout.ms", "use timeout"},
    {"delivery.timeout.ms", "use timeout"},
    {"delivery.report.only.error", "only a delivery report proves delivery"},
    {"transactional.id", "rowcall does not use Kafka transactions"},
}};

void check_topic(const std::string& topic) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
  if (topic.empty() || topic.size() > longest_topic || topic == "." || topic == ".." ||
      topic.find_first_not_of(allowed) != std::string::npos) {
    throw Error(Reason("its topic", OutsideWords("topic " + Json(topic).dump())) +
                fmt::format(" is not 1 to {} of the characters A-Z a-z 0-9 . _ -", longest_topic));
  }
}

class Kafka final : public Broker {
 public:
  explicit Kafka(KafkaSettings settings) : settings_(std::move(settings)) {}

  std::string address() const override {
    return settings_.brokers.empty() ? "" : "Kafka at " + settings_.brokers;
  }

  void route(Scope& scope, Message& message) const override {
    std::string topic = settings_.topic.render(scope, Escaping::name);
    check_topic(topic);
    message.fields = {std::move(topic), settings_.key           ? settings_.key->render(scope, Escaping::name)
                                        : settings_.is_debezium ? debezium_key(scope)
                                                                : scope.event().entity};
    for (const NamedValue& header : settings_.headers) {
      message.fields.push_back(
          header.templated ? std::optional(header.templated->render(scope, Escaping::none)) : std::nullopt);
    }
  }

  std::string describe(const Message& message) const override {
    std::string lines = fmt::format("topic: {}\nkey: {}\n{}: {}\n", field_of(message, kafka_topic),
                                    field_of(message, kafka_key), kafka_id_header, message.event->id.text());
    for (std::size_t i = 0; const NamedValue& header : settings_.headers) {
      lines += fmt::format("{}: {}\n", header.name,
                           message.fields.at(kafka_first_header + i++).value_or(header.constant.shown()));
    }
    return settings_.has_tombstone(message) ? lines + "then a tombstone with this key\n" : lines;
  }

  std::unique_ptr<BrokerConnection> connect(Deadline deadline) const override {
    return connect_kafka(settings_, deadline);
  }

 private:
  KafkaSettings settings_;
};

std::string read_brokers(Section& section) {
  if (!section.require("brokers", "for example, brokers = [\"kafka1:9092\", \"kafka2:9092\"]")) return {};
  std::string joined;
  for (const Setting& item : section.get("brokers")->items()) {
    const auto broker = section.secret(item);
    if (!broker) return {};
    joined += (joined.empty() ? "" : ",") + broker->reveal();
  }
  if (joined.empty() || joined.find_first_of("{@") != std::string::npos) {
    section.error("brokers", "brokers must be one or more of HOST:PORT", "a login goes in properties");
  }
  return joined;
}

void check_header(const NamedValue& header) {
  if (header.name == kafka_id_header) throw Error("rowcall sets this header itself");
}

bool is_secret_reference(const Setting& table) {
  return std::ranges::all_of(table.children, [](const Setting& member) {
    // A property's name may go on after such a word, as topic.metadata.refresh.interval.ms does.
    return member.type != Setting::Type::table && find_key(forms::secret_source(), member.key) != nullptr;
  });
}

std::optional<std::string> read_property_value(Section& table, const std::string& name,
                                               const Setting& value) {
  if (value.type == Setting::Type::scalar && (!value.is_string() || value.scalar.text() == "probe"))
    return value.scalar.text();
  if (value.is_string() && (name.ends_with(".location") || name.ends_with(".keytab")))
    return table.input_file(value.key);
  const auto secret = table.secret(value);
  return secret ? std::optional(secret->reveal()) : std::nullopt;
}

void check_property(const std::string& name, const std::string& value) {
  for (const auto& [reserved, hint] : reserved_properties) {
    if (name == reserved) throw Error(fmt::format("{} cannot be set", name), std::string(hint));
  }
  if (name.ends_with("acks") && value != "all" && value != "-1" && value != "1") {
    throw Error(fmt::format("{} must be \"all\" or 1", name), "only an acknowledgement proves delivery");
  }
  check_kafka_property(name, value);
}

// TOML reads an unquoted sasl.username as nested tables, so those are joined again.
void read_properties(Section& section, const Setting& setting, const std::string& prefix,
                     std::map<std::string, std::string>& properties) {
  auto table = section.nested(setting);
  if (!table) return;
  for (const Setting& member : setting.children) {
    const std::string name = prefix + member.key;
    if (member.type == Setting::Type::table && !is_secret_reference(member)) {
      read_properties(section, member, name + ".", properties);
    } else if (const auto value = read_property_value(*table, name, member)) {
      for (const std::string_view suffix : {"password", "secret", "key.pem", ".config"}) {
        if (name.ends_with(suffix)) hide(*value);
      }
      try {
        check_property(name, *value);
        properties[name == "request.required.acks" ? "acks" : name] = *value;
      } catch (const Error& error) {
        section.error(member, fmt::format("properties: {}", error.what()), error.hint());
      }
    }
  }
}

void add_default_properties(std::map<std::string, std::string>& properties, Duration timeout) {
  const bool all_replicas = properties.try_emplace("acks", "all").first->second != "1";
  properties.insert({
      {kafka_may_create_topics, "false"},  // Otherwise a row's data could make topics.
      {"client.id", "rowcall"},
      {"enable.idempotence", all_replicas ? "true" : "false"},
      {"partitioner", "murmur2_random"},  // Java's, so that other producers put a key in the same partition.
      {"message.timeout.ms", "0"},        // The try's deadline ends the wait.
      {"topic.metadata.propagation.max.ms",
       std::to_string(std::min(timeout / 4, longest_topic_creation).count())},
  });
}

std::unique_ptr<Sink> parse_kafka_sink(const SinkInput& input) {
  Section& section = input.section;
  KafkaSettings settings{.brokers = read_brokers(section)};
  section.require("topic", "for example, topic = \"orders\"");
  if (auto topic = section.text_template("topic")) {
    try {
      if (const auto name = fixed_text(*topic)) check_topic(*name);
    } catch (const Error& error) {
      section.error("topic", error.reveal());
    }
    settings.topic = std::move(*topic);
  }
  settings.key = section.text_template("key");
  settings.headers = read_named_values(input, "headers", check_header);
  settings.is_debezium = input.settings.envelope == Envelope::debezium;
  // Without this header, a consumer takes the record for a CloudEvent in binary mode.
  if (input.settings.envelope == Envelope::cloudevents &&
      std::ranges::count(settings.headers, "content-type", &NamedValue::name) == 0) {
    settings.headers.push_back(
        {"content-type", std::nullopt, Secret(std::string(input.settings.body.content_type()), false)});
  }
  if (const Setting* table = section.get("properties"))
    read_properties(section, *table, "", settings.properties);
  add_default_properties(settings.properties, input.settings.timeout);
  if (const auto flaw = kafka_login_flaw(settings)) {
    section.warn("properties", *flaw,
                 "for such brokers, install a newer librdkafka, as Debian 13 has, or log in with PLAIN over "
                 "TLS or with a certificate");
  }
  return broker_sink(input.settings, std::make_shared<Kafka>(std::move(settings)));
}

// clang-format off
SettingKeys kafka_keys() {
  using namespace forms;
  return {
      {"brokers", either({secret(), list_of(text())}),
       "`\"HOST:PORT\"`, a list of them, or a secret with commas between them.", required},
      {"topic", text(), "A template. The result must be 1 to 249 of `A-Z a-z 0-9 . _ -`.", required},
      {"key", text(),
       "A template. Kafka keeps order only within a partition, so it should be the same for all events of "
       "an entity. Default: the entity, as a JSON array if it has several columns."},
      {"headers", map_of(secret()), "A table of templates or secrets."},
      {"properties", map_of(anything()),
       "librdkafka's producer properties, over rowcall's own. A value may be a secret."}};
}
// clang-format on

}  // namespace

SinkType kafka_sink_type() {
  return {.parse = parse_kafka_sink, .keys = kafka_keys()};
}

}  // namespace rowcall
