#pragma once

#include <fmt/core.h>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "sinks/broker/deadline.hpp"
#include "sinks/sender.hpp"
#include "sinks/sink.hpp"

namespace rowcall {

// A message on its way to a broker. It is open until it has an outcome.
struct Publication {
  const Message* message = nullptr;
  std::optional<Outcome> outcome;
};

// The publications that are sent before any acknowledgement is awaited.
using Window = std::span<Publication* const>;

// Gives this outcome to each publication that has none.
inline void settle_open(Window window, const Outcome& outcome) {
  for (Publication* publication : window) {
    if (!publication->outcome) publication->outcome = outcome;
  }
}

// A logged-in connection. Each call ends by its deadline, and throws Error if the connection is of no more
// use, be it for that or any other reason.
class BrokerConnection {
 public:
  virtual ~BrokerConnection() = default;

  // Gives each publication its outcome. If the broker refuses one of several without saying which, it returns
  // with those in doubt left open.
  virtual void publish(Window window, Deadline deadline) = 0;
  // Makes one round trip.
  virtual void ping(Deadline deadline) = 0;
  // What is wrong with the broker, or with a destination whose name is no template. The caller fills in the
  // place.
  virtual std::optional<Problem> inspect(Deadline deadline) = 0;
};

// What is particular to one kind of broker. Immutable.
class Broker {
 public:
  struct WindowLimit {
    std::size_t messages = std::numeric_limits<std::size_t>::max();
    // Of their bodies. The default bounds the copies that client libraries make. A larger message goes alone,
    // so that its refusal leaves no other in doubt.
    std::size_t bytes = std::size_t{1} << 20;
    // The broker promises an order among the events that have no entity. The agent keeps none, so each of
    // them is sent only once the one before it is settled.
    bool chains_events_without_entity = false;
  };

  virtual ~Broker() = default;

  // Without credentials.
  virtual std::string address() const = 0;
  // Fills in the message's fields. Throws Error.
  virtual void route(Scope& scope, Message& message) const = 0;
  // False for a routed message that only removes something.
  virtual bool has_body(const Message& /*message*/) const { return true; }
  // As in Sink::Traits.
  virtual bool keeps_latest() const { return false; }
  // For a broker that has something to do around each try.
  virtual MakeSender around(MakeSender make, SinkHost& /*host*/) const { return make; }
  virtual WindowLimit window_limit() const { return {}; }
  // Where the message would go and with what, as whole lines.
  virtual std::string describe(const Message& message) const = 0;
  // Throws Error. It may overrun the deadline, since name look-ups cannot be interrupted.
  virtual std::unique_ptr<BrokerConnection> connect(Deadline deadline) const = 0;
};

// Adds what all brokers share: pipelining, reconnecting, singling out a bad message, and the time-out.
std::unique_ptr<Sink> broker_sink(const SinkSettings& settings, std::shared_ptr<const Broker> broker);

// The text of a template without holes.
inline std::optional<std::string> fixed_text(const Template& name) {
  if (!name.holes().empty()) return std::nullopt;
  return name.literals().front();
}

// The broker denies a right. Unless a row has picked the name, it denies that for every event.
inline Outcome denial(bool name_is_fixed, Reason why) {
  return name_is_fixed ? Outcome::unreachable(std::move(why)) : Outcome::failed(std::move(why));
}

// A name that a template has made may hold a row's values. So this is `KIND "NAME"` only in full.
inline Reason rendered_name(std::string_view kind, std::string_view name) {
  return {fmt::format("its {}", kind), OutsideWords(fmt::format("{} \"{}\"", kind, name))};
}

// For fields that route() always fills in.
inline const std::string& field_of(const Message& message, std::size_t index) {
  static const std::string none;
  const auto& field = message.fields.at(index);
  return field ? *field : none;
}

}  // namespace rowcall
