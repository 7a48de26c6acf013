#pragma once

#include <memory>

#include "sinks/lua/rule_set.hpp"
#include "sinks/sink.hpp"

namespace rowcall::lua {

std::unique_ptr<Channel> open_channel(const Settings& settings, SinkHost& host);
// The operations that the message would cause, as JSON lines.
std::string preview(const Settings& settings, const Message& message, SinkHost& host);

}  // namespace rowcall::lua
