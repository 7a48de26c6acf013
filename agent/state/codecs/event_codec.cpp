#include "agent/state/codecs/event_codec.hpp"

#include <endian.h>

#include <cstring>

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
  was_there_at_start = 256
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

void EventWriter::add(const Event& event) {
  const bool new_origin = !origin_ || (origin_ != event.origin && *origin_ != *event.origin);
  // Otherwise the fields after a large row would double the string.
  constexpr std::size_t small_fields = 1024;
  bytes_.reserve(bytes_.size() + event.row.size() + event.old_row.size() + event.related.size() +
                 event.exact.size() + small_fields);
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
  put(bytes_, flags);
  if (new_origin) {
    origin_ = event.origin;
    put(bytes_, origin_->table);
    put_list(bytes_, origin_->key);
    put(bytes_, origin_->cursor);
  }
  put(bytes_, event.id.epoch);
  put(bytes_, event.id.number);
  put(bytes_, static_cast<std::uint64_t>(event.kind));
  put(bytes_, static_cast<std::uint64_t>(event.source));
  put(bytes_, event.time.time_since_epoch().count());
  put(bytes_, (event.due - event.time).count());
  put(bytes_, event.entity);
  put(bytes_, event.row);
  put(bytes_, event.old_row);
  put(bytes_, event.fault.saved());
  put_list(bytes_, event.chain);
  if (!event.related.empty()) put(bytes_, event.related);
  if (!event.only_sinks.empty()) put_list(bytes_, event.only_sinks);
  if (!event.exact.empty()) put(bytes_, event.exact);
  if (!event.transaction.empty()) put(bytes_, event.transaction);
  ++count_;
}

void EventWriter::clear() {
  bytes_.clear();
  count_ = 0;
  origin_.reset();
}

Event EventReader::next() {
  const std::uint64_t flags = take_number(rest_);
  if ((flags & has_origin) != 0) {
    origin_ = std::make_shared<Origin>(Origin{take_text(rest_), take_list(rest_), take_text(rest_)});
  }
  if (!origin_) refuse_bytes();
  Event event;
  event.origin = origin_;
  event.by_filter = (flags & by_filter) != 0;
  event.was_there_at_start = (flags & was_there_at_start) != 0;
  event.unjudged = (flags & unjudged) != 0;
  event.may_be_stale = (flags & may_be_stale) != 0;
  event.id = {take_number(rest_), static_cast<std::int64_t>(take_number(rest_))};
  event.kind = take_enum(rest_, EventKind::schedule);
  event.source = take_enum(rest_, EventSource::refill);
  event.time = Time(Duration(take_number(rest_)));
  event.due = event.time + Duration(take_number(rest_));
  event.entity = take_text(rest_);
  event.row = take_text(rest_);
  event.old_row = take_text(rest_);
  event.fault = Reason::from_saved(take_text(rest_));
  event.chain = take_list(rest_);
  if ((flags & has_related) != 0) event.related = take_text(rest_);
  if ((flags & has_sinks) != 0) event.only_sinks = take_list(rest_);
  if ((flags & has_exact) != 0) event.exact = take_text(rest_);
  if ((flags & has_transaction) != 0) event.transaction = take_text(rest_);
  return event;
}

std::string encode(const Event& event) {
  EventWriter writer;
  writer.add(event);
  return writer.bytes();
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
