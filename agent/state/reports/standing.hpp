#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/state/codecs/health_settings.hpp"

// Whether a job is meant to run, by which settings, and whether anyone runs it. Hosts that share a state may
// be configured differently, and a running agent may not have reloaded its files, so the answer comes from
// the state. The configuration of whoever asks only fills in what no agent has said.
namespace rowcall::state {

// How a configuration has a job, from the most to the least. The values are saved.
enum class Listing { enabled, disabled, absent };

Listing listing_of(const JobConfig* job);

// The host and file of a configuration. A job's home is that of the agent which last took it, and only there
// can it be switched off or removed: elsewhere, `enabled = false` just keeps it off that host.
std::string home_of(const Config& config);

enum class Runner {
  present,  // A live agent runs the job or is about to, or it last ran from cron, which leaves no trace.
  gone,     // A service has run it, and no live agent does.
  none_yet,
};

struct Standing {
  Listing listing = Listing::absent;
  Runner runner = Runner::none_yet;
  HealthSettings settings;
  std::string home;  // Empty if it is not known.
};

struct StandingFacts {
  struct Taken {
    std::string home;
    Listing listing = Listing::enabled;  // At its home.
    bool runs_once = false;
    HealthSettings settings;
  };

  const JobConfig* configured = nullptr;  // By whoever asks.
  std::optional<Taken> taken;             // Nothing if no agent has saved its settings.
  bool is_asked_at_home = true;
  bool has_run = false;
  bool any_agent_is_live = false;
  bool a_live_agent_knows_it = false;
  bool a_live_agent_runs_it = false;
};

// It is pure.
Standing standing_of(const StandingFacts& facts);

}  // namespace rowcall::state
