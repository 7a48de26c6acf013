#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sinks/sink.hpp"

namespace rowcall {

// Reads one [sinks.NAME] whole. After an error in the section, the result must not be used to deliver.
SinkConfig parse_sink(const std::string& name, Section& section, const std::vector<pg::Database>& databases,
                      std::optional<Stopwatch::duration> gap = {});

// The JSON Schema of one [sinks.NAME].
Json sink_schema();

// Each is defined in the folder of its name, and listed in registry.cpp.
std::unique_ptr<Sink> parse_shell_sink(const SinkInput& input);
std::unique_ptr<Sink> parse_http_sink(const SinkInput& input);
std::unique_ptr<Sink> parse_file_sink(const SinkInput& input);
std::unique_ptr<Sink> parse_redis_sink(const SinkInput& input);
std::unique_ptr<Sink> parse_amqp_sink(const SinkInput& input);
std::unique_ptr<Sink> parse_kafka_sink(const SinkInput& input);
std::unique_ptr<Sink> parse_nats_sink(const SinkInput& input);
std::unique_ptr<Sink> parse_sql_sink(const SinkInput& input);
std::unique_ptr<Sink> parse_lua_sink(const SinkInput& input);
std::unique_ptr<Sink> parse_email_sink(const SinkInput& input);

}  // namespace rowcall
