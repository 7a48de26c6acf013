#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sinks/broker/broker.hpp"

namespace rowcall {

struct KafkaHeader {
  std::string name;
  std::optional<Template> text;
  Secret secret;  // If there is no text.
};

struct KafkaSettings {
  std::string brokers;  // With commas between them.
  Template topic;
  std::optional<Template> key;
  std::vector<KafkaHeader> headers;
  std::map<std::string, std::string> properties;  // librdkafka's
};

// The places in Message::fields. A secret header has no field value.
enum KafkaField : std::size_t { kafka_topic, kafka_key, kafka_first_header };

constexpr const char* kafka_id_header = "rowcall-id";

// Throws Error if librdkafka does not know the property, or refuses the value.
void check_kafka_property(const std::string& name, const std::string& value);

std::unique_ptr<BrokerConnection> connect_kafka(const KafkaSettings& settings, Deadline deadline);

}  // namespace rowcall
