#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/expr/jsonata/budget.hpp"

struct pcre2_real_code_8;

namespace rowcall::jsonata {

struct Match {
  std::size_t start = 0;  // In bytes.
  std::size_t end = 0;
  std::vector<std::optional<std::string>> groups;
};

// A regular expression in JavaScript's dialect. Safe to share between threads. Throws Error.
class Regex {
 public:
  Regex(std::string_view pattern, std::string_view flags);

  // `from` is 0, or the end of an earlier match in the same text.
  std::optional<Match> find(std::string_view text, std::size_t from, Budget& budget) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace rowcall::jsonata
