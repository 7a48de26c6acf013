#include "sinks/broker/publisher.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "core/error.hpp"
#include "core/settings/units.hpp"

namespace rowcall {
namespace {

constexpr Duration trusted_idleness = std::chrono::seconds(1);
constexpr Duration longest_ping = std::chrono::seconds(5);

bool is_chained(const Publication* publication, Broker::WindowLimit limit) {
  return limit.chains_events_without_entity && publication->message->event->entity.empty();
}

Window first_window(const std::vector<Publication*>& open, std::size_t width, Broker::WindowLimit limit) {
  std::size_t count = 1;
  std::size_t bytes = open.front()->message->body.size();
  bool has_chained = is_chained(open.front(), limit);
  for (; count < std::min({width, open.size(), limit.messages}); ++count) {
    bytes += open[count]->message->body.size();
    if (bytes > limit.bytes) break;
    if (is_chained(open[count], limit) && std::exchange(has_chained, true)) break;
  }
  return Window(open).first(count);
}

bool is_open(const Publication* publication) {
  return !publication->outcome;
}

// Whether the broker has shown an outage that no message can have caused.
bool met_outage(const Publication* publication) {
  const auto& outcome = publication->outcome;
  return outcome && outcome->kind == Outcome::Kind::unreachable;
}

// A failed run would be retried behind later ones, whereas the sink resumes in order after an outage.
void fail_open(Window window, const Reason& reason, Broker::WindowLimit limit) {
  for (Publication* each : window) {
    if (is_open(each))
      each->outcome = is_chained(each, limit) ? Outcome::suspected_outage(reason) : Outcome::failed(reason);
  }
}

void hold_back_chain(Window window, Window open, Broker::WindowLimit limit) {
  const auto breaks_chain = [&](const Publication* each) {
    return is_chained(each, limit) && each->outcome && each->outcome->pauses_sink();
  };
  if (std::ranges::none_of(window, breaks_chain)) return;
  for (Publication* each : open) {
    if (is_open(each) && is_chained(each, limit))
      each->outcome = Outcome::not_attempted("an earlier message has to go first");
  }
}

}  // namespace

std::unique_ptr<BrokerConnection> connect_to(const std::shared_ptr<const Broker>& broker, Deadline deadline) {
  std::packaged_task task([broker, deadline] { return broker->connect(deadline); });
  auto connection = task.get_future();
  std::thread connecting(std::move(task));
  Reason reason = "no answer in time";
  if (connection.wait_until(deadline.end()) == std::future_status::ready) {
    connecting.join();
    try {
      return connection.get();
    } catch (const Error& error) {
      if (!deadline.passed()) reason = error.reason();
    }
  } else {
    connecting.detach();
  }
  throw Error(fmt::format("cannot connect to {}: ", broker->address()) + reason);
}

std::vector<Outcome> Publisher::send(std::span<const Message> messages) {
  const Deadline deadline(timeout_);
  std::vector<Publication> publications;
  std::vector<Publication*> open;
  publications.reserve(messages.size());
  open.reserve(messages.size());
  for (const Message& message : messages) open.push_back(&publications.emplace_back(Publication{&message}));

  Outcome unsent;
  try {
    drop_if_dead();
    publish_all(std::move(open), deadline);
  } catch (const std::exception& error) {
    unsent = Outcome::unreachable(reason_of(error));
  }
  last_used_ = Stopwatch::now();

  std::vector<Outcome> outcomes;
  outcomes.reserve(publications.size());
  for (Publication& publication : publications)
    outcomes.push_back(std::move(publication.outcome).value_or(unsent));
  return outcomes;
}

// A firewall may forget an idle connection without telling either end. Publishing on it would time out.
void Publisher::drop_if_dead() {
  if (!connection_ || since(last_used_) < trusted_idleness) return;
  try {
    connection_->ping(Deadline(std::min(timeout_ / 4, longest_ping)));
  } catch (const Error&) {
    connection_.reset();
  }
}

void Publisher::publish_all(std::vector<Publication*> open, Deadline deadline) {
  std::size_t width = open.size();
  bool fresh = false;
  const Broker::WindowLimit limit = broker_->window_limit();
  while (!open.empty()) {
    if (!connection_) {
      connection_ = connect_to(broker_, deadline);
      fresh = true;
    }
    const Window window = first_window(open, width, limit);
    try {
      connection_->publish(window, deadline);
      width = std::ranges::any_of(window, is_open) ? 1 : std::min(width * 2, open.size());
    } catch (const Error& error) {
      connection_.reset();
      if (deadline.passed()) {
        fail_open(window, fmt::format("no acknowledgement within {}", format_duration(timeout_)), limit);
      } else if (fresh && window.size() == 1 && is_open(window.front())) {
        // The message is to blame only if the broker is still there.
        connection_ = connect_to(broker_, deadline);
        fail_open(window, Reason::quoting("the connection broke on this message", error.reveal()), limit);
      } else if (fresh) {
        width = 1;
      }
    }
    if (const auto outage = std::ranges::find_if(window, met_outage); outage != window.end())
      return settle_open(open, (*outage)->outcome.value_or(Outcome()));
    hold_back_chain(window, open, limit);
    std::erase_if(open, std::not_fn(is_open));
    if (deadline.passed()) throw Error(fmt::format("{} is too slow to take more", broker_->address()));
  }
}

}  // namespace rowcall
