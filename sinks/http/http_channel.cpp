#include "sinks/http/http_channel.hpp"

#include <algorithm>
#include <exception>
#include <utility>

#include "core/settings/units.hpp"
#include "sinks/batch.hpp"
#include "sinks/shortage.hpp"

namespace rowcall::http_client {
namespace {

constexpr Duration stall_check_interval = std::chrono::milliseconds(200);
constexpr Duration token_check_interval = std::chrono::milliseconds(10);

}  // namespace

void HttpChannel::start(std::uint64_t ticket, std::span<const Message> messages) {
  if (tokens_ == nullptr) return send({ticket, messages});
  ask_for_token({ticket, messages, Stopwatch::now()}, nullptr);
}

std::vector<Channel::Finished> HttpChannel::collect(Duration patience) {
  const auto began = Stopwatch::now();
  for (Duration left = patience; !in_flight_.empty() || !waiting_.empty();) {
    send_those_with_tokens();
    left = finished_.empty() ? std::min(left, waiting_.empty() ? stall_check_interval : token_check_interval)
                             : Duration(0);
    if (!in_flight_.empty()) {
      advance(left);
    } else if (!waiting_.empty()) {
      waiting_.front().grant.wait_for(left);
    }
    left = patience - since(began);
    if (!finished_.empty() || left <= Duration(0)) break;
  }
  if (borrowed_ && in_flight_.empty()) pool_->give_back(std::move(borrowed_));
  return std::exchange(finished_, {});
}

void HttpChannel::ask_for_token(Try next, const Grant* refused) {
  try {
    next.grant = tokens_->grant(refused);
  } catch (const std::exception& failure) {
    return finish(next, Outcome::unreachable(outcome_of_exception(failure).reason));
  }
  waiting_.push_back(std::move(next));
}

void HttpChannel::send_those_with_tokens() {
  for (Try& next : std::exchange(waiting_, {})) {
    const bool is_answered = next.grant.wait_for(Duration(0)) == std::future_status::ready;
    if (is_answered && next.grant.get().token.empty()) {
      finish(next, next.grant.get().refusal);
    } else if (since(next.began) >= settings_.common.timeout) {
      finish(next,
             Outcome::unreachable("no OAuth token within " + format_duration(settings_.common.timeout)));
    } else if (is_answered && has_missed_its_turn(next)) {
      finish(next, Outcome::out_of_turn());
    } else if (is_answered) {
      send(std::move(next));
    } else {
      waiting_.push_back(std::move(next));
    }
  }
}

// Tries that have waited for a token would otherwise leave together, whatever the `rate`.
bool HttpChannel::has_missed_its_turn(const Try& next) const {
  const auto& gap = settings_.common.gap;
  return gap && !next.was_unauthorized &&
         Stopwatch::now() - next.began > std::max<Stopwatch::duration>(*gap / 4, 2 * token_check_interval);
}

void HttpChannel::send(Try next) {
  try {
    if (!borrowed_) borrowed_ = pool_->take(borrower_);
    if (idle_.empty()) idle_.push_back(std::make_unique<OutgoingRequest>(settings_));
    OutgoingRequest& request = *idle_.back();
    const std::string_view token = next.grant.valid() ? next.grant.get().token : std::string_view();
    if (auto outcome = request.prepare(next.messages, token)) return finish(next, std::move(*outcome));
    if (next.grant.valid()) {
      const Duration left = std::max(settings_.common.timeout - since(next.began), Duration(1));
      request.transfer().set(CURLOPT_TIMEOUT_MS, static_cast<long>(left.count()));
    }
    borrowed_->multi.add(request.transfer().handle());
  } catch (const std::exception& failure) {
    return finish(next, outcome_of_exception(failure));
  }
  next.request = std::move(idle_.back());
  idle_.pop_back();
  in_flight_.push_back(std::move(next));
}

void HttpChannel::advance(Duration patience) {
  borrowed_->multi.advance(patience);
  while (const auto ended = borrowed_->multi.next_ended()) end_request(ended->handle, ended->code);
  if (since(stalls_checked_) < stall_check_interval) return;
  stalls_checked_ = Stopwatch::now();
  std::vector<CURL*> stalled;
  for (const Try& each : in_flight_) {
    if (each.request->has_stalled()) stalled.push_back(each.request->transfer().handle());
  }
  for (CURL* handle : stalled) end_request(handle, CURLE_ABORTED_BY_CALLBACK);
}

void HttpChannel::end_request(CURL* handle, CURLcode code) {
  std::swap(in_flight_.back(), *std::ranges::find(in_flight_, handle, [](const Try& each) {
              return each.request->transfer().handle();
            }));
  Try ended = std::move(in_flight_.back());
  in_flight_.pop_back();
  const bool needs_new_token =
      ended.grant.valid() && !ended.was_unauthorized && ended.request->transfer().status() == 401;
  if (!needs_new_token) finish(ended, ended.request->finish(code));
  borrowed_->multi.remove(handle);
  idle_.push_back(std::move(ended.request));
  if (!needs_new_token) return;
  ended.was_unauthorized = true;
  const Grant* refused = &ended.grant.get();
  ask_for_token(std::move(ended), refused);
}

void HttpChannel::finish(const Try& ended, Outcome outcome) {
  finished_.push_back({ended.ticket, outcome_for_each(ended.messages, std::move(outcome))});
}

}  // namespace rowcall::http_client
