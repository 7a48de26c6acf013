#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "sinks/broker/broker.hpp"
#include "sinks/broker/broker_url.hpp"

namespace rowcall {

struct AmqpSettings {
  BrokerUrl endpoint;
  TlsFiles tls;
  Template exchange;
  Template routing_key;
  std::string content_type;
};

// The places in Message::fields.
enum AmqpField : std::size_t { amqp_exchange, amqp_routing_key };

std::unique_ptr<BrokerConnection> connect_amqp(const AmqpSettings& settings, Deadline deadline);

}  // namespace rowcall
