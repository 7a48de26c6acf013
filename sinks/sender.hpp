#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "sinks/sink.hpp"

namespace rowcall {

// The simple way to write a sink: one blocking try at a time.
class Sender {
 public:
  virtual ~Sender() = default;
  // One outcome for each message, within the sink's `timeout`. An exception fails them all,
  // unless the agent is short of descriptors or threads.
  virtual std::vector<Outcome> send(std::span<const Message> messages) = 0;
};

using MakeSender = std::function<std::unique_ptr<Sender>()>;

// Runs one sender on the caller's thread or, with more concurrency, up to that many on threads of their own.
std::unique_ptr<Channel> channel_of(std::size_t concurrency, MakeSender make);

}  // namespace rowcall
