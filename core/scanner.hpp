#pragma once

#include <optional>
#include <string_view>

#include "core/time.hpp"

namespace rowcall {

// Reads the text of a time or a zone from the left. A step that does not fit spoils the whole.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  bool at_end() const { return rest_.empty(); }
  bool at_one_of(std::string_view letters) const {
    return !at_end() && letters.find(rest_[0]) != letters.npos;
  }
  bool at_digit() const { return !at_end() && rest_[0] >= '0' && rest_[0] <= '9'; }
  bool has_read_all() const { return fits_ && at_end(); }

  void require(bool condition) { fits_ = fits_ && condition; }
  void expect(std::string_view text) { require(take(text)); }
  bool take(std::string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.remove_prefix(text.size());
    return found;
  }
  void skip_until(std::string_view letters) {
    while (!at_end() && !at_one_of(letters)) rest_.remove_prefix(1);
  }

  int number(int least_digits, int most_digits, int most) {
    int value = 0;
    int digits = 0;
    for (; digits < most_digits && at_digit(); ++digits, rest_.remove_prefix(1))
      value = value * 10 + (rest_[0] - '0');
    require(digits >= least_digits && value <= most);
    return value;
  }

  // As in ISO 8601, with or without seconds and their fraction.
  Duration time_of_day(int least_digits_of_hour = 1, int last_hour = 23) {
    Duration time = std::chrono::hours(number(least_digits_of_hour, 2, last_hour));
    expect(":");
    time += std::chrono::minutes(number(2, 2, 59));
    if (!take(":")) return time;
    time += std::chrono::seconds(number(2, 2, 59));
    if (!take(".")) return time;
    require(at_digit());
    for (int place = 100; at_digit(); place /= 10) time += Duration(number(1, 1, 9) * place);
    return time;
  }

  // Z, +01, +0100 or +01:00, if that comes next.
  std::optional<std::chrono::minutes> utc_offset() {
    if (take("Z")) return std::chrono::minutes(0);
    const int sign = take("+") ? 1 : take("-") ? -1 : 0;
    return sign != 0 ? std::optional(sign * unsigned_offset()) : std::nullopt;
  }

  std::chrono::minutes unsigned_offset() {
    const std::chrono::hours hours(number(2, 2, 23));
    return hours + std::chrono::minutes(take(":") || at_digit() ? number(2, 2, 59) : 0);
  }

 private:
  std::string_view rest_;
  bool fits_ = true;
};

}  // namespace rowcall
