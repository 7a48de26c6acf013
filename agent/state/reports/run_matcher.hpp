#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "agent/state/codecs/run_view.hpp"
#include "agent/state/reports/report.hpp"

namespace rowcall::state {

// Decides which runs of one sink a filter lets through. It parses no JSON for a run that is plainly another.
class RunMatcher {
 public:
  // The filter outlives it.
  RunMatcher(const RunFilter& filter, std::string_view job, std::string_view sink);

  bool wants(RunStatus status) const { return (statuses_ >> static_cast<unsigned>(status) & 1U) != 0; }
  bool matches(const RunView& run) const;

 private:
  bool is_recent(const RunView& run) const;
  bool has_key(std::string_view key) const;
  bool has_text(const RunView& run) const;
  bool holds_text(std::string_view whole) const;
  bool holds_in_ascii_case(std::string_view whole) const;

  const RunFilter& filter_;
  unsigned statuses_ = 0;  // A bit for each that is wanted.
  std::optional<EventId> id_;
  std::string bare_key_;  // The filter's, without punctuation.
  std::string text_;      // In lower case. It is empty if every run of this sink has it.
  bool text_is_ascii_;
};

}  // namespace rowcall::state
