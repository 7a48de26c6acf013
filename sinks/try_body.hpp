#pragma once

#include <optional>
#include <span>
#include <string>

#include "sinks/sink.hpp"

namespace rowcall {

// What a sink that takes `batch` sends in one try: its `batch_body`, or else the events' bodies joined.
class TryBody {
 public:
  enum class Joining { json_array, lines };

  // With `needs_events`, the sink has further templates that read $Events. Problems go to the section.
  TryBody(const SinkInput& input, Joining joining, bool needs_events = false);

  // False if a try is one event, with that event's body.
  bool is_batch() const { return is_batch_; }

  // Fills in the body of a new message and, if $Events is needed, its content. Throws Error.
  void render(Scope& scope, Message& message) const;
  // Throws Error.
  std::string of(std::span<const Message> messages) const;

  // The same into `text`, or else the outcome of a try that cannot or need not be made.
  std::optional<Outcome> fill(std::span<const Message> messages, std::string& text) const;
  // A scope with $Events alone, for messages that were rendered with it.
  static Scope scope_of(std::span<const Message> messages);

 private:
  Body body_;
  std::optional<Body> batch_body_;
  Joining joining_;
  bool has_own_body_;
  bool needs_events_;
  bool is_batch_;
};

}  // namespace rowcall
