#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "sinks/broker/broker.hpp"
#include "sinks/broker/broker_url.hpp"

namespace rowcall {

struct NatsSettings {
  BrokerUrl endpoint;  // A user without a password is a token.
  TlsFiles tls;
  Template subject;
  std::string sink;
  // A stream takes only the first message with an id. Once this sink has found an event's id taken by another
  // sink of the job, it adds its own name to the ids of such jobs.
  std::shared_ptr<std::atomic<bool>> shares_stream = std::make_shared<std::atomic<bool>>();
};

// A message's one field is its subject.
std::unique_ptr<BrokerConnection> connect_nats(const NatsSettings& settings, Deadline deadline);

}  // namespace rowcall
