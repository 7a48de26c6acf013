#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sinks/sink.hpp"

namespace rowcall {

// What `SinkType NAME_sink_type()` in sinks/NAME/NAME_sink.cpp gives. The build finds these files by their
// names.
struct SinkType {
  std::string name;
  std::unique_ptr<Sink> (*parse)(const SinkInput&) = nullptr;  // Null if it was left out of this build.
  SettingKeys keys;                                            // Its own.
  std::optional<BodyFormat> format = BodyFormat::json;         // The default; nothing if it takes no body.
  bool takes_batch = false;
  bool gives_answer = false;
  std::string_view replaces_body;  // A key of its own that makes `body` needless.
};

template <typename Type>
std::unique_ptr<Sink> make_sink(const SinkInput& input) {
  return std::make_unique<Type>(input);
}

const std::vector<SinkType>& sink_types();
const SinkType& sink_type_named(std::string_view name);
// "email, http and shell"
std::string sink_types_with(bool SinkType::*trait);

// Reads one [sinks.NAME] whole. After an error in the section, the result must not be used to deliver.
SinkConfig parse_sink(const std::string& name, Section& section, const std::vector<pg::Database>& databases);

// The JSON Schema of one [sinks.NAME].
Json sink_schema();

// The one that the section's key `database` names. Null if it has no such key, or after reporting a wrong
// one.
const pg::Database* database_for(Section& section, const std::vector<pg::Database>& databases);

}  // namespace rowcall
