#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/expr/pictures/integer_picture.hpp"
#include "core/time.hpp"

namespace rowcall::pictures {

// A picture of XPath's format-dateTime, such as "[D1o] [MNn] [Y]", in English and the ISO calendar.
class TimePicture {
 public:
  // What stands between [ and ].
  struct Marker {
    char component = 0;
    std::optional<LetterCase> as_name;  // If it is not written as a number.
    IntegerPicture number;
    std::optional<std::size_t> most_width;
    bool utc_as_z = false;
  };

  // Throws Error if the picture breaks a rule.
  explicit TimePicture(std::string_view picture);

  // As a clock shows it that is `offset` ahead of UTC. That clock's year must be from 0 to 9999.
  std::string write(Time time, std::chrono::minutes offset) const;

 private:
  std::vector<std::variant<std::string, Marker>> parts_;
};

}  // namespace rowcall::pictures
