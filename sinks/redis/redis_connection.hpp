#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "sinks/broker/broker.hpp"
#include "sinks/broker/broker_url.hpp"

namespace rowcall {

struct RedisSettings {
  enum class Kind { stream, list, key };

  BrokerUrl endpoint;
  TlsFiles tls;
  Kind kind = Kind::stream;
  Template name;
  std::string max_length;        // Empty for no limit.
  std::string ttl_milliseconds;  // Empty for a key that does not expire.
};

// The setting that asks for this kind.
std::string_view name_of(RedisSettings::Kind kind);

// The places in Message::fields: the key that gets the body, and one that is removed. Either may be null.
enum RedisField : std::size_t { redis_written, redis_removed };

std::unique_ptr<BrokerConnection> connect_redis(const RedisSettings& settings, Deadline deadline);

}  // namespace rowcall
