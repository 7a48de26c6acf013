#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "sinks/aws/signer.hpp"
#include "sinks/broker/broker.hpp"

namespace rowcall {

struct SqsSettings {
  Secret queue_url;
  curl::Target target;  // The root of the queue's host.
  aws::Signer signer;
  bool is_fifo = false;
  bool has_json_bodies = true;
};

constexpr const char* sqs_id_attribute = "rowcall-id";
constexpr std::size_t most_in_sqs_batch = 10;
// This bounds a message, and also a batch. The name, type and value of the id's attribute count too.
constexpr std::size_t most_sqs_bytes = std::size_t{1} << 20;
constexpr std::size_t sqs_attribute_bytes = 10 + 6 + 32;

// A message for a FIFO queue has two fields: its group, and its id against repeats.
std::unique_ptr<BrokerConnection> connect_sqs(const SqsSettings& settings, Deadline deadline);

}  // namespace rowcall
