#include "sinks/try_body.hpp"

#include <memory>
#include <utility>

#include "sinks/batch.hpp"

namespace rowcall {

TryBody::TryBody(const SinkInput& input, Joining joining, bool needs_events)
    : body_(input.settings.body),
      joining_(joining),
      has_own_body_(input.section.has("body") || input.settings.envelope != Envelope::none),
      needs_events_(needs_events),
      is_batch_(input.settings.batch > 1) {
  const Setting* written = input.section.get("batch_body");
  if (written == nullptr) return;
  needs_events_ = is_batch_ = true;
  batch_body_ = input.section.attempt(
      *written, [&] { return Body(written->to_json(), body_.format(), input.section.vars()); });
  if (batch_body_) refuse_one_event(input.section, *written, batch_body_->holes());
}

void TryBody::render(Scope& scope, Message& message) const {
  if (!batch_body_) message.render_body(body_, scope);
  if (!needs_events_) return;
  Json::Object event = scope.json(Scope::Part::event).members();
  if (has_own_body_) event.emplace_back("body", body_.value(scope));
  message.content = Json(std::move(event));
}

std::string TryBody::of(std::span<const Message> messages) const {
  const bool is_json = body_.format() == BodyFormat::json;
  std::string text;
  if (batch_body_) {
    Scope scope = scope_of(messages);
    text = batch_body_->render(scope);
    if (is_json && joining_ == Joining::lines) text += '\n';
  } else if (is_json && is_batch_ && joining_ == Joining::json_array) {
    for (const Message& message : messages) text.append(text.empty() ? "[" : ",").append(message.body);
    text += ']';
  } else {
    const bool ends_lines = joining_ == Joining::lines && (is_json || is_batch_);
    for (const Message& message : messages) {
      text += message.body;
      if (ends_lines && !text.empty() && text.back() != '\n') text += '\n';
    }
  }
  return text;
}

std::optional<Outcome> TryBody::fill(std::span<const Message> messages, std::string& text) const {
  try {
    text = of(messages);
  } catch (const Error& error) {
    return Outcome::failed_together(error.reason());
  }
  if (text.empty() && body_.format() == BodyFormat::ndjson) return Outcome::no_lines();
  return std::nullopt;
}

Scope TryBody::scope_of(std::span<const Message> messages) {
  static const Event no_event{.origin = std::make_shared<const Origin>()};
  Json::Array events;
  events.reserve(messages.size());
  for (const Message& message : messages) events.push_back(std::any_cast<const Json&>(message.content));
  Scope scope(no_event, "");
  scope.bind(Scope::Part::events, std::move(events));
  return scope;
}

}  // namespace rowcall
