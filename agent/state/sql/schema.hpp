#pragma once

#include <cstdint>

#include "agent/state/sql/dialect.hpp"

// To change the format, edit today's schema in schema.cpp, and add a script to migrations.cpp that does the
// same to a state of the last format.
namespace rowcall::state {

constexpr std::int64_t present_format = 8;
// The earlier formats were those of a file alone.
constexpr std::int64_t first_shared_format = 5;

// What a new state is made from.
std::string present_schema(Dialect dialect);
// The script that brings a state of a shared format to the present one.
std::string migrations_from(std::int64_t format, Dialect dialect);
// Gives the format back, or throws Failure if that state is of a newer release.
std::int64_t known_format(std::int64_t format, const std::string& state);

}  // namespace rowcall::state
