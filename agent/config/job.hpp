#pragma once

#include <optional>
#include <string_view>

#include "agent/config/config.hpp"

namespace rowcall {

// The configuration has its databases and sinks by then.
JobConfig read_job(const Setting& table, const Config& config, bool agent_listens, Reading& reading);

// A bearer token, which is hidden from the log even if it is written in the file.
std::shared_ptr<SecretSource> read_token(Section& section, std::string_view key);

}  // namespace rowcall
