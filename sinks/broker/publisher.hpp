#pragma once

#include <memory>
#include <span>
#include <vector>

#include "sinks/broker/broker.hpp"
#include "sinks/sender.hpp"

namespace rowcall {

// Ends by the deadline, whatever the library does. Throws Error, which names the address.
std::unique_ptr<BrokerConnection> connect_to(const std::shared_ptr<const Broker>& broker, Deadline deadline);

// Makes tries over one connection, which it replaces when it breaks.
//
// A lost connection is by itself no message's fault: what was not acknowledged is sent again on a new one, or
// is unreachable if there is none. Trouble on a new connection narrows the window, until a message that
// causes it is alone. Once the broker says that it takes nothing, the rest of the try is not sent.
class Publisher final : public Sender {
 public:
  Publisher(std::shared_ptr<const Broker> broker, Duration timeout)
      : broker_(std::move(broker)), timeout_(timeout) {}

  std::vector<Outcome> send(std::span<const Message> messages) override;

 private:
  void drop_if_dead();
  // Throws Error if the rest of the publications cannot be sent.
  void publish_all(std::vector<Publication*> open, Deadline deadline);

  std::shared_ptr<const Broker> broker_;
  Duration timeout_;
  std::unique_ptr<BrokerConnection> connection_;
  Stopwatch::time_point last_used_;
};

}  // namespace rowcall
