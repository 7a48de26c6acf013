#pragma once

#include <string_view>

#include "core/settings/form.hpp"

// The keys of [sinks.NAME], apart from `type`.
namespace rowcall {

const SettingKeys& common_sink_keys();
// For the types that take a body, and those that take a batch.
const SettingKeys& body_keys();
const SettingKeys& batch_keys();
const SettingKeys& keys_of_sink_type(std::string_view type);

}  // namespace rowcall
