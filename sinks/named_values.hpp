#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sinks/sink.hpp"

namespace rowcall {

// One entry of `headers` or `env`.
struct NamedValue {
  std::string name;
  std::optional<Template> templated;  // Nothing if it is the same for every event.
  Secret constant;
};

// Reads a table of templates and secrets. `validate` throws Error for an entry that must be refused.
std::vector<NamedValue> read_named_values(const SinkInput& input, std::string_view key,
                                          const std::function<void(const NamedValue&)>& validate);

}  // namespace rowcall
