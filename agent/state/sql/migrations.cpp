#include <fmt/core.h>

#include <array>

#include "agent/state/errors.hpp"
#include "agent/state/sql/schema.hpp"

// A released script is never edited.
namespace rowcall::state {
namespace {

constexpr const char* sixth_format = R"(
CREATE TABLE former_names (
  name TEXT PRIMARY KEY,
  job  INTEGER REFERENCES jobs ON DELETE CASCADE,
  time INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE job_settings (
  job       INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
  home      TEXT NOT NULL,
  listing   INTEGER NOT NULL,
  runs_once INTEGER NOT NULL,
  encoded   TEXT NOT NULL);
CREATE {|UNLOGGED }TABLE agent_settings (
  agent        INTEGER PRIMARY KEY{| REFERENCES agents ON DELETE CASCADE},
  home         TEXT NOT NULL,
  listen       TEXT,
  refused_at   INTEGER,
  refusal      TEXT,
  refusal_hint TEXT);
ALTER TABLE health RENAME COLUMN excused_at TO grace_began;
{|ALTER TABLE agents ADD format bigint NOT NULL;}
)";

constexpr std::array scripts{sixth_format};
static_assert(first_shared_format + scripts.size() == present_format);

}  // namespace

std::string migrations_from(std::int64_t format, Dialect dialect) {
  std::string script;
  for (; format < present_format; ++format) script += scripts.at(format - first_shared_format);
  return definitions_in_dialect(script, dialect);
}

std::int64_t known_format(std::int64_t format, const std::string& state) {
  if (format <= present_format) return format;
  throw Failure(fmt::format("{} has format {}, from a newer rowcall; this one knows up to {}", state, format,
                            present_format),
                "install the newer release again");
}

}  // namespace rowcall::state
