#include "cursor/capture/captured_table.hpp"

#include <fmt/core.h>

#include "cursor/capture/dropped_table.hpp"
#include "cursor/capture/gaps.hpp"
#include "cursor/capture/logged_columns.hpp"
#include "cursor/read/table_reader.hpp"

namespace rowcall::capture {

void CapturedTable::describe(pg::Connection& connection) {
  reader_.reset();
  shape_.reset();
  described_ = Stopwatch::now();
  try {
    shape_ = describe_table(connection, spec_, &history_);
  } catch (const MissingTable&) {
    if (!spec_.is_match || !spec_.captures) throw;
    shape_ = shape_of_dropped(spec_, history_, progress_.value_or(CaptureProgress()));
    shape_->timezone = spec_.timezone.empty() ? server_timezone(connection) : spec_.timezone;
    if (has_started() && !progress_->columns.empty())
      reader_.emplace(LogName{progress_->log}, spec_, *shape_, server_);
    return;
  }
  if (spec_.captures) require_capturable(spec_, *shape_);
  std::optional<LogName> log = LogName::find(connection, progress_ ? progress_->job : spec_.job, *shape_);
  // What was logged before the trigger went still fires.
  if (!log && has_started()) log = {progress_->log};
  if (log) reader_.emplace(std::move(*log), spec_, *shape_, server_);
}

bool CapturedTable::is_dropped() const {
  return shape_ && capture::is_dropped(*shape_);
}

std::optional<Look> CapturedTable::try_look(pg::Connection& connection) {
  constexpr Duration description_lifetime = std::chrono::minutes(10);
  for (int tries = 0; tries < 3; ++tries) {
    const bool is_new = !reader_ || tries > 0 || since(described_) > description_lifetime;
    if (is_new) describe(connection);
    if (!reader_) break;
    try {
      const bool is_known = has_started() && progress_->log == reader_->log().name;
      Look seen = reader_->look(connection, is_known ? progress_->resumed_mark() : LogMark());
      if (seen.server.standby)
        throw OtherServer("the server is a standby, and a job with `capture` needs the primary");
      if (is_dropped()) seen.parts = progress_->parts;
      if (seen.catalog_version == shape_->catalog_version && (is_new || flaw_in(seen).empty())) return seen;
    } catch (const pg::Failure& failure) {
      if (!failure.blames_statement()) throw;
      if (is_new) break;
    }
    if (tries == 2) throw TableChanged(spec_.name.text() + " was altered while it was described");
  }
  return std::nullopt;
}

Look CapturedTable::look(pg::Connection& connection) {
  if (std::optional<Look> seen = try_look(connection)) return std::move(*seen);
  throw missing_log();
}

// A job that goes back to polling has no more use for the trigger.
std::string CapturedTable::flaw_in(const Look& seen) const {
  return spec_.captures && !is_dropped() ? capture::flaw_in(seen, logged_columns(spec_, *shape_)) : "";
}

Error CapturedTable::needs_sql(const std::string& flaw) const {
  return Error(fmt::format("the changes of {} are not captured as the job asks: {}", spec_.name.text(), flaw),
               fmt::format("have the table's owner run what `rowcall capture {}` prints", spec_.job));
}

Error CapturedTable::missing_log() const {
  return needs_sql(reader_ ? "its log is missing, or this role may not read it" : "it has no trigger");
}

}  // namespace rowcall::capture
