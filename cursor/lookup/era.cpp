#include "cursor/lookup/era.hpp"

#include <fmt/core.h>

#include "cursor/read/observation.hpp"

namespace rowcall {

std::string era_of(pg::Connection& connection, const TableSpec& spec, std::int64_t oid) {
  // Without a cursor, this reads nothing of the table itself.
  ServerReader reader;
  const Observation seen = observe_table(connection, spec, {.oid = oid}, reader, {});
  return fmt::format("{} {} {}", seen.server.system, oid, seen.server.life.timeline);
}

}  // namespace rowcall
