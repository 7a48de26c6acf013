#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/config/config.hpp"

namespace rowcall::state {

// Those settings of a job by which its health is judged. The agent that takes a job saves them, since another
// host's configuration may have the job otherwise, or not at all. By default a job owes no poll, and has no
// limit.
struct HealthSettings {
  struct Sink {
    std::string name;
    bool blocks_on_failure = false;
    bool has_rules_table = false;
    std::int64_t concurrency = 1;
    std::int64_t batch = 0;  // It stays 0 for a type that takes none.
    bool has_rate = false;
  };

  static HealthSettings of(const JobConfig& job);
  // Throws Error if the text is no result of encode(), whose names are part of the state's format.
  static HealthSettings decode(std::string_view text);
  std::string encode() const;

  // Null if the job has none of that name.
  const Sink* find_sink(std::string_view name) const;

  bool has_tables = false;
  Duration interval{0};
  std::optional<Cron> schedule;
  std::string timezone;
  Duration timeout{0};  // The database's.
  std::int64_t max_backlog = INT64_MAX;
  std::vector<Sink> sinks;
  std::optional<Duration> max_lag;
};

}  // namespace rowcall::state
