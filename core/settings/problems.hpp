#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rowcall {

struct Place {
  std::string file;
  int line = 0;
};

struct Problem {
  enum class Severity { warning, error };

  Severity severity = Severity::error;
  Place place;
  std::string message;
  std::string hint;

  // "FILE:LINE: MESSAGE", then "hint: HINT" on a line of its own; secrets are redacted.
  std::string text() const;
};

// Collects everything that is wrong, so that one run reports it all.
class Problems {
 public:
  void error(Place place, std::string message, std::string hint = {});
  void warn(Place place, std::string message, std::string hint = {});

  bool has_errors() const;
  const std::vector<Problem>& all() const { return problems_; }

 private:
  std::vector<Problem> problems_;
};

// "a, b or c", with each name in double quotes.
std::string quoted_list(const std::vector<std::string>& names, std::string_view last_joint = "or");

// The place in `known` of the name that is nearest to this one, if any is close.
std::optional<std::size_t> nearest_name(std::string_view name, const std::vector<std::string>& known);

// `did you mean "NEAREST"?`, or nothing if no known name is close.
std::string did_you_mean(std::string_view name, const std::vector<std::string>& known);

}  // namespace rowcall
