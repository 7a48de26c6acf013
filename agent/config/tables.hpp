#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/config/config.hpp"

namespace rowcall {

// Whether the key is set to false.
bool is_off(Section& section, std::string_view key);

// A list of at least one name, with none twice.
std::optional<std::vector<std::string>> read_names(Section& section, std::string_view key);

// Likewise for columns that are looked up in a row's JSON. The result is without quotes.
std::optional<std::vector<std::string>> read_field_names(Section& section, std::string_view key);

// Reads `table` and the keys that say how each table is read. The job's events and timing are known by then.
std::vector<TableSpec> read_tables(Section& section, const JobConfig& job);

// Where `name`, `cursor`, `key` or `where` is written for one of a job's tables.
const Place& place_of_table_key(const JobConfig& job, const TableSpec& table, std::string_view key);

// Gives the spec with the name or the pattern that this text is. Throws Error.
TableSpec with_name_or_pattern(TableSpec spec, const std::string& text);

}  // namespace rowcall
