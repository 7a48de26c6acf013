#pragma once

#include "core/settings/form.hpp"

// The keys of the configuration's tables. Those of sinks are in sinks/registry.cpp and each type's folder.
namespace rowcall {

const SettingKeys& agent_keys();
const SettingKeys& database_keys();
const SettingKeys& job_keys();
// Of a var that is written as a table.
const SettingKeys& var_keys();

// The JSON Schema, draft 7, of a configuration file.
Json config_schema();

}  // namespace rowcall
