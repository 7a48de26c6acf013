#include "agent/state/codecs/attempt.hpp"

#include <fmt/core.h>
#include <array>

#include "agent/state/codecs/varint.hpp"

namespace rowcall::state {
namespace {

enum class DetailIs : std::uint8_t { written, the_one_before, the_error };

}  // namespace

std::string_view name_of(Attempt::Outcome outcome) {
  constexpr std::array names{"ok", "failed", "unreachable", "skipped"};
  return names.at(static_cast<std::size_t>(outcome));
}

void add_attempt(Attempts& attempts, Attempt attempt) {
  constexpr std::size_t most_attempts = 50;
  constexpr auto unreachable = Attempt::Outcome::unreachable;
  if (attempt.outcome == unreachable && !attempts.empty() && attempts.back().outcome == unreachable)
    attempts.pop_back();
  if (attempts.size() >= most_attempts) attempts.erase(attempts.begin() + most_attempts / 2);
  attempts.push_back(std::move(attempt));
}

void drop_outside_words(Attempts& attempts) {
  for (Attempt& attempt : attempts) attempt.detail.in_full = {};
}

std::string runs_command(std::string_view event_id) {
  return fmt::format("rowcall runs --id {}", event_id);
}

std::string runs_command(std::string_view job, std::string_view sink) {
  return fmt::format("rowcall runs --job {} --sink {}", job, sink);
}

std::string encode_attempts(const Attempts& attempts, std::string_view error) {
  std::string bytes;
  std::string before;
  for (const Attempt& attempt : attempts) {
    std::string detail = attempt.detail.saved();
    DetailIs form = detail == before ? DetailIs::the_one_before : DetailIs::written;
    if (detail == error) form = DetailIs::the_error;
    put(bytes, attempt.time.time_since_epoch().count());
    put(bytes, static_cast<std::uint64_t>(attempt.outcome));
    put(bytes, static_cast<std::uint64_t>(form));
    if (form == DetailIs::written) put(bytes, detail);
    before = std::move(detail);
  }
  return bytes;
}

Attempts decode_attempts(std::string_view bytes, std::string_view error) {
  Attempts attempts;
  for (std::string_view detail; !bytes.empty();) {
    const Time time{Duration(take_number(bytes))};
    const Attempt::Outcome outcome = take_enum(bytes, Attempt::Outcome::skipped);
    const DetailIs form = take_enum(bytes, DetailIs::the_error);
    if (form == DetailIs::written) detail = take_view(bytes);
    if (form == DetailIs::the_error) detail = error;
    attempts.push_back({time, outcome, Reason::from_saved(detail)});
  }
  return attempts;
}

}  // namespace rowcall::state
