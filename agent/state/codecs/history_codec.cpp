#include "agent/state/codecs/history_codec.hpp"

#include <algorithm>
#include <charconv>

#include "agent/state/codecs/varint.hpp"

namespace rowcall::state {
namespace {

// The fields are written in this order. The seven that change most often share the first byte.
enum HistoryFlag : std::uint64_t {
  other_number = 1,  // It is not the one after the last.
  other_time = 2,
  other_found = 4,
  other_duration = 8,
  other_table = 16,
  other_result = 32,
  with_attempts = 64,
  other_epoch = 128,
  starts_afresh = 256,  // No run comes before this one.
  other_cause = 512,
  loses_cause = 1024,
};

// The sign goes into the lowest bit, so that a small step back is short too.
void put_step(std::string& out, std::int64_t step) {
  put(out, (static_cast<std::uint64_t>(step) << 1) ^ static_cast<std::uint64_t>(step >> 63));
}

std::int64_t take_step(std::string_view& in) {
  const std::uint64_t number = take_number(in);
  return static_cast<std::int64_t>((number >> 1) ^ (0 - (number & 1)));
}

RunCause take_cause(std::string_view& in) {
  const EventKind kind = take_enum(in, EventKind::schedule);
  return {kind, take_enum(in, EventSource::refill)};
}

// Whether the words repeat a value, or a piece of a long one. Short values and the key would be found
// anywhere.
bool repeats_value(std::string_view words, const Json& value, std::string_view key) {
  const auto repeats = [&](const Json& part) { return repeats_value(words, part, key); };
  if (value.type() == Json::Type::array) return std::ranges::any_of(value.items(), repeats);
  if (value.type() == Json::Type::object)
    return std::ranges::any_of(value.members(), repeats, &Json::Member::second);
  constexpr std::size_t shortest = 4;
  constexpr std::size_t piece = 8;
  const std::string text = value.is_null() || value.type() == Json::Type::boolean ? "" : value.text();
  if (text.size() < shortest || key.find(text) != key.npos) return false;
  for (std::size_t at = 0; at == 0 || at + piece <= text.size(); at += piece) {
    if (words.find(std::string_view(text).substr(at, piece)) != words.npos) return true;
  }
  return false;
}

}  // namespace

FinishedRun finished_run(const Event& event, Attempts attempts, Time time) {
  // A finished run's row is to leave the state. Who may see the words does not depend on this search.
  for (Attempt& attempt : attempts) {
    for (const std::string* json : {&event.row, &event.old_row, &event.related}) {
      OutsideWords& words = attempt.detail.in_full;
      if (!words.empty() && repeats_value(words.reveal(), parse_key(*json), key_of(event))) words = {};
    }
  }
  return {.id = event.id,
          .time = time,
          .found = event.time,
          .origin = event.origin,
          .key = key_of(event),
          .attempts = std::move(attempts),
          .cause = RunCause{event.kind, event.source}};
}

const RunView* HistoryReader::next() {
  if (rest_.empty()) return nullptr;
  const std::uint64_t flags = take_number(rest_);
  if ((flags & starts_afresh) != 0) run_ = {};
  run_.id.number += (flags & other_number) != 0 ? take_step(rest_) : 1;
  if ((flags & other_time) != 0) run_.time += Duration(take_step(rest_));
  if ((flags & other_found) != 0) run_.found += Duration(take_step(rest_));
  if ((flags & other_duration) != 0) run_.duration = Duration(take_step(rest_));
  if ((flags & other_table) != 0) run_.table = take_view(rest_);
  if ((flags & other_result) != 0) {
    run_.status = take_enum(rest_, RunStatus::skipped);
    run_.tries = static_cast<std::int64_t>(take_number(rest_));
    run_.error = take_view(rest_);
  }
  run_.attempts = (flags & with_attempts) != 0 ? take_view(rest_) : std::string_view();
  if ((flags & other_epoch) != 0) run_.id.epoch = take_number(rest_);
  if ((flags & other_cause) != 0) run_.cause = take_cause(rest_);
  if ((flags & loses_cause) != 0) run_.cause.reset();
  run_.key = take_view(rest_);
  return &run_;
}

std::optional<std::int64_t> integer_key(std::string_view key) {
  std::int64_t number = 0;
  const auto [end, failure] = std::from_chars(key.begin(), key.end(), number);
  return failure == std::errc() && end == key.end() ? std::optional(number) : std::nullopt;
}

void HistorySummary::add(const RunView& run) {
  const std::int64_t skips = run.status == RunStatus::skipped ? 1 : 0;
  const std::optional<std::int64_t> key = integer_key(run.key);
  add(HistorySummary{run.time, run.time, run.id.number, run.id.number, 1 - skips, skips,
                     key.value_or(INT64_MIN), key.value_or(INT64_MAX)});
}

void HistorySummary::add(const HistorySummary& other) {
  oldest = std::min(oldest, other.oldest);
  newest = std::max(newest, other.newest);
  least_number = std::min(least_number, other.least_number);
  greatest_number = std::max(greatest_number, other.greatest_number);
  delivered += other.delivered;
  skipped += other.skipped;
  least_key = std::min(least_key, other.least_key);
  greatest_key = std::max(greatest_key, other.greatest_key);
}

HistoryWriter::HistoryWriter(std::string_view bytes) : bytes_(bytes) {
  HistoryReader reader(bytes);
  const RunView* last = nullptr;
  while (const RunView* run = reader.next()) {
    summary_.add(*run);
    last = run;
  }
  if (last != nullptr) remember(*last);
}

void HistoryWriter::remember(const RunView& run) {
  last_ = run;
  if (last_table_ != run.table) last_table_ = run.table;
  if (last_error_ != run.error) last_error_ = run.error;
}

void HistoryWriter::add(const FinishedRun& run) {
  // Runs in a row mostly have one reason, which is then searched for secrets only once.
  if (run.reason != last_reason_.first) last_reason_ = {run.reason, run.reason.saved()};
  const std::string& error = last_reason_.second;
  const std::string attempts = run.attempts.empty() ? std::string() : encode_attempts(run.attempts, error);
  add(RunView{.id = run.id,
              .status = run.skipped ? RunStatus::skipped : RunStatus::ok,
              .tries = run.tries,
              .error = error,
              .duration = run.duration,
              .time = run.time,
              .found = run.found,
              .table = run.origin ? std::string_view(run.origin->table) : std::string_view(),
              .key = run.key,
              .attempts = attempts,
              .cause = run.cause});
}

void HistoryWriter::add(const RunView& run) {
  std::uint64_t flags = 0;
  if (bytes_.empty()) flags |= starts_afresh;
  if (run.id.number != last_.id.number + 1) flags |= other_number;
  if (run.time != last_.time) flags |= other_time;
  if (run.found != last_.found) flags |= other_found;
  if (run.duration != last_.duration) flags |= other_duration;
  if (run.table != last_table_) flags |= other_table;
  if (run.status != last_.status || run.tries != last_.tries || run.error != last_error_)
    flags |= other_result;
  if (!run.attempts.empty()) flags |= with_attempts;
  if (run.id.epoch != last_.id.epoch) flags |= other_epoch;
  if (run.cause != last_.cause) flags |= run.cause ? other_cause : loses_cause;

  put(bytes_, flags);
  if ((flags & other_number) != 0) put_step(bytes_, run.id.number - last_.id.number);
  if ((flags & other_time) != 0) put_step(bytes_, (run.time - last_.time).count());
  if ((flags & other_found) != 0) put_step(bytes_, (run.found - last_.found).count());
  if ((flags & other_duration) != 0) put_step(bytes_, run.duration.count());
  if ((flags & other_table) != 0) put(bytes_, run.table);
  if ((flags & other_result) != 0) {
    put(bytes_, static_cast<std::uint64_t>(run.status));
    put(bytes_, run.tries);
    put(bytes_, run.error);
  }
  if ((flags & with_attempts) != 0) put(bytes_, run.attempts);
  if ((flags & other_epoch) != 0) put(bytes_, run.id.epoch);
  if ((flags & other_cause) != 0) {
    put(bytes_, static_cast<std::uint64_t>(run.cause->kind));
    put(bytes_, static_cast<std::uint64_t>(run.cause->source));
  }
  put(bytes_, run.key);
  summary_.add(run);
  remember(run);
}

}  // namespace rowcall::state
