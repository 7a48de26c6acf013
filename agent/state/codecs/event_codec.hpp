#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/event/event.hpp"

// How events and lists of numbers are saved, in the numbers and strings of varint.hpp.
// An event is a number of flags, its origin unless that is the previous event's, and
// its fields; the last, $Related, only if a flag says so.
namespace rowcall::state {

class EventWriter {
 public:
  void add(const Event& event);
  std::int64_t count() const { return count_; }
  const std::string& bytes() const { return bytes_; }
  void clear();

 private:
  std::string bytes_;
  std::int64_t count_ = 0;
  std::shared_ptr<const Origin> origin_;
};

// Throws Failure on bytes that no writer made.
class EventReader {
 public:
  explicit EventReader(std::string_view bytes) : rest_(bytes) {}
  Event next();

 private:
  std::string_view rest_;
  std::shared_ptr<const Origin> origin_;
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
