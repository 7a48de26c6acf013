#pragma once

#include <optional>
#include <string_view>

#include "agent/config/config.hpp"

namespace rowcall {

// What a job may refer to.
struct Surroundings {
  const Config& config;  // With its databases and sinks.
  bool all_read;         // If not, an unknown name may stand in a file that could not be read.
  bool listens;
};

JobConfig read_job(const Setting& table, const Surroundings& surroundings, Reading& reading);

// A bearer token, which is hidden from the log even if it is written in the file.
std::optional<Secret> read_token(Section& section, std::string_view key);

}  // namespace rowcall
