#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sinks/broker/broker.hpp"
#include "sinks/named_values.hpp"

namespace rowcall {

// The places in Message::fields. A constant header has no field value.
enum KafkaField : std::size_t { kafka_topic, kafka_key, kafka_first_header };

struct KafkaSettings {
  std::string brokers;  // With commas between them.
  Template topic;
  std::optional<Template> key;
  std::vector<NamedValue> headers;
  std::map<std::string, std::string> properties;  // librdkafka's
  bool is_debezium = false;

  // Whether a record with the same key and no value follows, by which a compacted topic forgets the row.
  bool has_tombstone(const Message& message) const {
    return is_debezium && message.event->kind == EventKind::remove && !field_of(message, kafka_key).empty();
  }
};

constexpr const char* kafka_id_header = "rowcall-id";
constexpr const char* kafka_may_create_topics = "allow.auto.create.topics";

// Throws Error if librdkafka does not know the property, or refuses the value.
void check_kafka_property(const std::string& name, const std::string& value);

// Why the installed library's login may be refused with a right password, if that is known.
std::optional<std::string> kafka_login_flaw(const KafkaSettings& settings);

std::unique_ptr<BrokerConnection> connect_kafka(const KafkaSettings& settings, Deadline deadline);

}  // namespace rowcall
