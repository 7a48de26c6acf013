#include "agent/state/codecs/event_codec.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "agent/state/codecs/varint.hpp"

namespace rowcall::state {
namespace {

enum Flag : std::uint64_t {
  has_origin = 1,
  by_filter = 2,
  unjudged = 4,
  has_related = 8,
  may_be_stale = 16,
  has_sinks = 32,
  has_exact = 64,
  has_transaction = 128,
  was_there_at_start = 256,
  follows_last = 512,  // It has the last one's head but for the next id, and neither a fault nor a chain.
  has_new_id = 1024,
};

void put_list(std::string& out, const std::vector<std::string>& list) {
  put(out, list.size());
  for (const auto& text : list) put(out, text);
}

std::string take_text(std::string_view& in) {
  return std::string(take_view(in));
}

std::vector<std::string> take_list(std::string_view& in) {
  std::vector<std::string> list;
  for (std::uint64_t left = take_number(in); left > 0; --left) list.push_back(take_text(in));
  return list;
}

}  // namespace

void EventWriter::add(const Event& event, std::optional<std::int64_t> new_id) {
  const bool new_origin = !last_.origin || (last_.origin != event.origin && *last_.origin != *event.origin);
  const EventId id = new_id ? EventId{0, *new_id} : event.id;
  const bool follows = !new_origin && id == EventId{last_.id.epoch, last_.id.number + 1} &&
                       new_id.has_value() == last_.has_new_id && event.kind == last_.kind &&
                       event.source == last_.source && event.time == last_.time && event.due == last_.due &&
                       event.fault.empty() && event.chain.empty();
  // Otherwise the fields after a large row would double the string.
  constexpr std::size_t usual_fields = 64;
  constexpr std::size_t small_fields = 1024;
  const std::size_t size =
      event.row.size() + event.old_row.size() + event.related.size() + event.exact.size();
  const std::size_t room = bytes_.size() + size + std::min(size + usual_fields, small_fields);
  if (room > bytes_.capacity()) bytes_.reserve(room);
  std::uint64_t flags = 0;
  if (new_origin) flags |= has_origin;
  if (event.by_filter) flags |= by_filter;
  if (event.was_there_at_start) flags |= was_there_at_start;
  if (event.unjudged) flags |= unjudged;
  if (!event.related.empty()) flags |= has_related;
  if (event.may_be_stale) flags |= may_be_stale;
  if (!event.only_sinks.empty()) flags |= has_sinks;
  if (!event.exact.empty()) flags |= has_exact;
  if (!event.transaction.empty()) flags |= has_transaction;
  if (follows) flags |= follows_last;
  if (new_id) flags |= has_new_id;
  put(bytes_, flags);
  if (new_origin) {
    put(bytes_, event.origin->table);
    put_list(bytes_, event.origin->key);
    put(bytes_, event.origin->cursor);
  }
  last_.id = id;
  if (!follows) {
    last_ = {event.origin, id, new_id.has_value(), event.kind, event.source, event.time, event.due};
    put(bytes_, id.epoch);
    put(bytes_, id.number);
    put(bytes_, static_cast<std::uint64_t>(event.kind));
    put(bytes_, static_cast<std::uint64_t>(event.source));
    put(bytes_, event.time.time_since_epoch().count());
    put(bytes_, (event.due - event.time).count());
  }
  put(bytes_, event.entity);
  put(bytes_, event.row);
  put(bytes_, event.old_row);
  if (!follows) {
    put(bytes_, event.fault.saved());
    put_list(bytes_, event.chain);
  }
  if (!event.related.empty()) put(bytes_, event.related);
  if (!event.only_sinks.empty()) put_list(bytes_, event.only_sinks);
  if (!event.exact.empty()) put(bytes_, event.exact);
  if (!event.transaction.empty()) put(bytes_, event.transaction);
  ++count_;
}

std::string EventWriter::take() {
  count_ = 0;
  last_ = {};
  return std::exchange(bytes_, {});
}

Event EventReader::next() {
  Event event;
  read_into(event);
  return event;
}

void EventReader::read_into(Event& event) {
  const std::uint64_t flags = take_number(rest_);
  const bool follows = (flags & follows_last) != 0;
  if ((flags & has_origin) != 0)
    last_.origin = std::make_shared<Origin>(Origin{take_text(rest_), take_list(rest_), take_text(rest_)});
  if (!last_.origin) refuse_bytes();
  if (follows) {
    ++last_.id.number;
  } else {
    last_.id = {take_number(rest_), static_cast<std::int64_t>(take_number(rest_))};
    if ((flags & has_new_id) != 0) last_.id = {first_new_.epoch, first_new_.number + last_.id.number};
    last_.kind = take_enum(rest_, EventKind::schedule);
    last_.source = take_enum(rest_, EventSource::refill);
    last_.time = Time(Duration(take_number(rest_)));
    last_.due = last_.time + Duration(take_number(rest_));
  }
  event.origin = last_.origin;
  event.id = last_.id;
  event.kind = last_.kind;
  event.source = last_.source;
  event.time = last_.time;
  event.due = last_.due;
  event.by_filter = (flags & by_filter) != 0;
  event.was_there_at_start = (flags & was_there_at_start) != 0;
  event.unjudged = (flags & unjudged) != 0;
  event.may_be_stale = (flags & may_be_stale) != 0;
  event.entity += take_view(rest_);
  event.row += take_view(rest_);
  if (const std::string_view old_row = take_view(rest_); !old_row.empty()) event.old_row += old_row;
  if (!follows) {
    event.fault = Reason::from_saved(take_view(rest_));
    event.chain = take_list(rest_);
  }
  if ((flags & has_related) != 0) event.related = take_text(rest_);
  if ((flags & has_sinks) != 0) event.only_sinks = take_list(rest_);
  if ((flags & has_exact) != 0) event.exact = take_text(rest_);
  if ((flags & has_transaction) != 0) event.transaction = take_text(rest_);
}

std::string encode(const Event& event) {
  EventWriter writer;
  writer.add(event);
  return writer.take();
}

std::string encode(const std::vector<std::int64_t>& numbers) {
  std::string bytes;
  for (const std::int64_t number : numbers) put(bytes, number);
  return bytes;
}

std::vector<std::int64_t> decode_numbers(std::string_view bytes) {
  std::vector<std::int64_t> numbers;
  while (!bytes.empty()) numbers.push_back(static_cast<std::int64_t>(take_number(bytes)));
  return numbers;
}

std::string encode_fixed(const std::vector<std::int64_t>& numbers) {
  std::string bytes(numbers.size() * 8, '\0');
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    const std::uint64_t number = htole64(numbers[index]);
    std::memcpy(&bytes[index * 8], &number, 8);
  }
  return bytes;
}

std::vector<std::int64_t> decode_fixed(std::string_view bytes) {
  std::vector<std::int64_t> numbers(bytes.size() / 8);
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    std::memcpy(&numbers[index], &bytes[index * 8], 8);
    numbers[index] = static_cast<std::int64_t>(le64toh(numbers[index]));
  }
  return numbers;
}

std::string group_of(const Event& event) {
  return event.entity.empty() ? std::string() : event.origin->table + ' ' + event.entity;
}

}  // namespace rowcall::state
