#pragma once

#include <memory>
#include <string>

#include "sinks/broker/broker.hpp"
#include "sinks/broker/broker_url.hpp"

namespace rowcall {

struct NatsSettings {
  BrokerUrl endpoint;  // A user without a password is a token.
  TlsFiles tls;
  Template subject;
};

// A message's one field is its subject.
std::unique_ptr<BrokerConnection> connect_nats(const NatsSettings& settings, Deadline deadline);

}  // namespace rowcall
