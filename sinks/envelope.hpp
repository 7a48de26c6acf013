#pragma once

#include <string>

#include "core/expr/body.hpp"

// The bodies that `envelope` stands for.
namespace rowcall {

enum class Envelope { none, cloudevents, debezium };

// `format` is JSON or NDJSON.
Body body_of(Envelope envelope, BodyFormat format);

// The key's columns as a JSON object, or nothing for a table without a key.
std::string debezium_key(Scope& scope);

}  // namespace rowcall
