#include "agent/state/sqlite/file.hpp"

#include <fmt/core.h>

#include <system_error>

#include "agent/state/sqlite/migrate.hpp"
#include "core/log.hpp"

namespace rowcall::state {
namespace {

namespace fs = std::filesystem;

// Most commits are acknowledgements, which need no sync: losing one only repeats a run.
constexpr const char* connection_settings =
    "PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;"
    "PRAGMA cache_size = -4096;";

}  // namespace

std::unique_ptr<File> File::made_anew(const fs::path& path) {
  std::unique_ptr<File> file(new File(path));
  file->run_script(
      fmt::format("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA application_id = {};", application_id));
  migrate(*file);
  return file;
}

// The file appears whole, so an empty one is known to be damaged.
void File::create(const fs::path& path) {
  const Draft draft(path);
  made_anew(draft.path())->run_script("PRAGMA journal_mode = WAL");
  if (draft.publish() && has_had_an_agent(path)) {
    log::write(log::Level::warn, {},
               fmt::format("the state file {} is gone, so a new one is made; each job begins at its `start` "
                           "again, and may miss rows",
                           path.string()),
               "`rowcall reset JOB --to VALUE` goes back for them; require_state = true makes this an error");
  }
}

void File::set_up(const fs::path& real_path) {
  if (integer("PRAGMA application_id") != application_id) throw damaged("it is no state file");
  ids_ = StateFileIds::at(real_path);
  run_script(connection_settings);
  migrate(*this);

  disk_.open_log_of(real_path);
  checkpoint_at(static_cast<int>(disk_.most_log_bytes() / FileDisk::page_bytes));
  run_script(fmt::format("PRAGMA journal_size_limit = {}", 2 * disk_.most_log_bytes()));
  // SQLite would sync these names only along with its own first sync.
  sync_folder_of(real_path);
}

std::unique_ptr<File> File::open(const fs::path& path) {
  const fs::path real = resolved(path);
  require_settled(real);
  if (!fs::exists(real)) create(real);
  std::unique_ptr<File> file(new File(real));
  file->set_up(real);
  return file;
}

void File::reopen(const fs::path& real_path) {
  const auto lock = hold();
  abandon();
  connect(real_path);
  set_up(real_path);
  ++reopenings_;
}

std::int64_t File::outside_version() {
  const auto lock = hold();
  // SQLite's count begins again with each connection.
  return (reopenings_ << 32) + integer("PRAGMA data_version").value_or(0);
}

void File::verify() {
  constexpr std::uintmax_t largest_verified = std::uintmax_t{64} << 20;
  std::error_code gone;
  if (fs::file_size(file(), gone) > largest_verified || gone) return;
  auto result = query("PRAGMA quick_check(1)");
  if (!result.next() || result.view(0) == "ok") return;
  const std::string_view report = result.view(0);
  throw damaged(report.substr(report.rfind('\n') + 1));
}

}  // namespace rowcall::state
