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
  void add(Problem problem) { problems_.push_back(std::move(problem)); }
  void error(Place place, std::string message, std::string hint = {});
  void warn(Place place, std::string message, std::string hint = {});

  bool has_errors() const;
  const std::vector<Problem>& all() const { return problems_; }

 private:
  std::vector<Problem> problems_;
};

}  // namespace rowcall
