#include "cursor/capture/log_windows.hpp"

#include <fmt/core.h>

namespace rowcall::capture {
namespace {

constexpr const char* set_back = "the sequence of its log was set back, so they may be out of order too";

}  // namespace

void LogWindows::note_emptied(std::int64_t emptied, const LogMark& mark) {
  if (emptied > mark.clock)
    gaps().report("its log was emptied by an agent with another state, or this state is an older one");
}

// A server loses its latest commits first, so it has lost none if the last window is whole.
void LogWindows::note_server(pg::Connection& connection, const Look& seen) {
  CaptureProgress& known = *progress_;
  if (known.log != table_.reader().log().name || known.log_identity != seen.identity) {
    const bool is_same_log =
        known.log == table_.reader().log().name &&
        known.log_identity.starts_with(seen.identity.substr(0, seen.identity.rfind(' ') + 1));
    gaps().report(is_same_log ? "a trigger was dropped or disabled until the SQL was run again"
                  : known.parts.at(0).oid != seen.parts.at(0).oid
                      ? "another table has taken its name"
                      : "its log was made anew, or emptied by hand");
    if (known.log != table_.reader().log().name) known.mark = (known.window = {}).from;
  } else if (seen.mark.life != known.mark.life && seen.emptied < known.window.to.clock &&
             table_.reader().count_read(connection, known.window) < known.window.entries_read) {
    gaps().report("the server has lost commits whose events had fired");
  }
  if (seen.is_set_back) gaps().report(set_back);
  known.log = table_.reader().log().name;
  known.log_identity = seen.identity;
}

void LogWindows::begin(pg::Connection& connection, const Look& seen) {
  CaptureProgress& known = *progress_;
  note_server(connection, seen);
  const LogMark from = known.resumed_mark();
  note_emptied(seen.emptied, from);
  if (!seen.has_own_function) gaps().report("the trigger's function or its log was altered");
  // A restore or an upgrade has made the table, the log and the triggers anew, all from one moment.
  const bool is_restored = std::exchange(known.log_numbering, seen.numbering) != seen.numbering;
  if (is_restored) known.parts = seen.parts;
  std::map<std::int64_t, std::int64_t> files;
  for (const TablePart& part : known.parts) files[part.oid] = part.file;
  for (const TablePart& part : gaps().begin(seen.parts)) {
    if (!known.gap.empty() || table_.reader().came_empty(connection, part, from)) continue;
    gaps().report(fmt::format("its partition {} was attached with rows, or truncated unseen", part.name));
  }
  for (const TablePart& part : known.parts) {
    const bool was_unguarded = part.has_unexplained_file || (part.is_gone && part.truncate_trigger.empty());
    if (was_unguarded && spec_.fires_deletes && known.gap.empty() &&
        table_.reader().hides_truncate(connection, part, files[part.oid], from))
      gaps().report(
          fmt::format("{} was truncated or rewritten while it had no trigger for TRUNCATE", part.name));
  }
  known.is_dropped = known.has_ended = false;
  known.log_bytes = seen.bytes;
  known.mark = seen.mark;
  known.window.is_open = false;
  if (seen.last == 0) return gaps().end();
  last_window_ = std::move(known.window);
  known.window = {.from = from,
                  .to = seen.mark,
                  .first = seen.first,
                  .last = seen.last,
                  .read_upto = seen.first - 1,
                  .is_open = true,
                  .is_restored = is_restored};
}

LogWindows::Pages::Pages(LogWindows& windows, pg::Connection& connection, CursorStore& store,
                         const Look& seen)
    : windows_(windows),
      connection_(connection),
      logged_(connection, windows.spec_, *windows.table_.shape(), store, seen,
              [this](const std::vector<std::int64_t>& positions) {
                return windows_.table_.reader().with_later_writes(connection_, positions,
                                                                  windows_.progress_->window.from);
              }) {}

LogWindows::Page LogWindows::Pages::next(std::optional<std::int64_t> most) {
  LogReader& reader = windows_.table_.reader();
  LogWindow& window = windows_.progress_->window;
  const LogPage read = ahead_.valid() ? ahead_.get() : reader.read(connection_, window, most);
  window.read_upto = read.end;
  // The server works on the next page while this one is saved.
  if (read.end < window.last && !most)
    ahead_ = std::async(std::launch::async, &LogReader::read, &reader, std::ref(connection_), window,
                        std::nullopt);
  GapFinder finder = windows_.gaps();
  if (!window.is_skipped) {
    windows_.note_emptied(read.emptied, window.from);
    if (read.is_set_back) finder.report(set_back);
    for (const Entry& entry : read.entries) finder.note(entry);
  }
  Page page{.entries = read.count, .is_skipped = window.is_skipped};
  const std::optional<std::string>& read_upto = windows_.progress_->read_upto_key;
  page.changes = read_upto && !window.is_skipped
                     ? logged_.of(read.entries, Position::decode(*read_upto), page.edit)
                     : logged_.of(read.entries);
  if (!window.is_skipped) finder.report(logged_.gap());
  window.entries_read += read.count;
  window.is_open = read.end < window.last;
  if (!window.is_open) finder.end();
  // The last window with entries is the evidence that a server has lost nothing.
  if (!window.is_open && window.entries_read == 0) window = std::exchange(windows_.last_window_, {});
  return page;
}

}  // namespace rowcall::capture
