#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "sinks/sink.hpp"

namespace rowcall::http_client {

struct Response {
  long status = 0;
  std::string body;  // As much of it as was kept.
  Reason cut_short;  // Why the body is not whole; empty if it is.
  std::optional<Duration> retry_after;
};

// What a response means: `delivered_on`, `reject_on`, `unreachable_on` and `expect`.
class ResponseRules {
 public:
  // Problems go to the section.
  explicit ResponseRules(Section& section);

  // Whether the body that comes with this status must be read to its end.
  bool reads_answer(long status, bool wants_answer) const;
  // How long a body may be that must be read to its end. Zero if only the status counts.
  std::size_t longest_answer(bool wants_answer) const;
  // `url` is the sink's; if it is a secret, no reason repeats a part of it.
  Outcome judge(Response response, bool wants_answer, const Secret& url) const;
  // A line for each key that is set.
  const std::string& description() const { return description_; }

 private:
  std::vector<long> read_statuses(Section& section, const char* key, std::vector<long>& taken);
  bool is_delivered(long status) const;
  std::optional<Reason> unmet_expectation(const Response& response) const;

  std::vector<long> delivered_on_;
  std::vector<long> reject_on_;
  std::vector<long> unreachable_on_;
  std::optional<Expression> expect_;
  std::string description_;
};

}  // namespace rowcall::http_client
