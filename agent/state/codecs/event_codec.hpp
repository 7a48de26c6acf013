#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/event/event.hpp"

// How events and lists of numbers are saved, in the numbers and strings of varint.hpp.
// An event is a number of flags, then its fields. It leaves out what it shares with the event before it, and
// those that the flags call empty, so a row of a poll's page takes little more than its entity and its text.
namespace rowcall::state {

// What the events of a page mostly share, or count up.
struct EventHead {
  std::shared_ptr<const Origin> origin;
  EventId id;
  bool has_new_id = false;  // The id's number counts from the first new id.
  EventKind kind = EventKind::insert;
  EventSource source = EventSource::records;
  Time time;
  Time due;
};

class EventWriter {
 public:
  // An event without an id may be given its place among those that are about to get one.
  void add(const Event& event, std::optional<std::int64_t> new_id = std::nullopt);
  std::int64_t count() const { return count_; }
  const std::string& bytes() const { return bytes_; }
  void reserve(std::size_t size) { bytes_.reserve(size); }
  // Gives the bytes, and begins anew.
  std::string take();

 private:
  std::string bytes_;
  std::int64_t count_ = 0;
  EventHead last_;
};

// Throws Failure on bytes that no writer made.
class EventReader {
 public:
  explicit EventReader(std::string_view bytes, EventId first_new = {})
      : rest_(bytes), first_new_(first_new) {}
  Event next();
  // The event must be as it was made.
  void read_into(Event& event);

 private:
  std::string_view rest_;
  EventId first_new_;
  EventHead last_;
};

std::string encode(const Event& event);
std::string encode(const std::vector<std::int64_t>& numbers);
std::vector<std::int64_t> decode_numbers(std::string_view bytes);
// Hashes are saved in eight bytes each, the lowest first, since seven bits to a byte would make them longer.
std::string encode_fixed(const std::vector<std::int64_t>& numbers);
std::vector<std::int64_t> decode_fixed(std::string_view bytes);

// What groups the event with others: its table and entity. Empty if it belongs to no group.
std::string group_of(const Event& event);

}  // namespace rowcall::state
