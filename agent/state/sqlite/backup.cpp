#include "agent/state/backup.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "agent/state/sqlite/database.hpp"
#include "agent/state/sqlite/folder.hpp"
#include "agent/state/sqlite/migrate.hpp"

namespace rowcall::state {
namespace {

namespace fs = std::filesystem;

// Unlike opening the file with SQLite, this makes no other files beside it.
bool has_header_of_a_state(const fs::path& file) {
  constexpr std::size_t place_of_application_id = 68;
  std::array<char, place_of_application_id + 4> header{};
  std::ifstream(file).read(header.data(), header.size());
  return std::string_view(header.data(), header.size()).ends_with("rowc");
}

// Empty if a backup may take that name.
std::string_view objection_to(const fs::path& target, const fs::path& state) {
  const std::optional<FileId> present = FileId::at(target);
  for (const fs::path& own :
       {state, log_path(state), index_path(state), lock_path(state), replaced_path(state)}) {
    if (target == own || (present && present == FileId::at(own))) return "it belongs to the state itself";
  }
  if (!present) return {};
  if (!fs::is_regular_file(target) || (!fs::is_empty(target) && !has_header_of_a_state(target)))
    return "it exists, and is no backup";
  return fs::exists(lock_path(target)) ? "it is the state of another agent" : "";
}

}  // namespace

void back_up(const fs::path& state, const fs::path& target) {
  const fs::path source = resolved(state);
  const fs::path real = resolved(target);
  if (const std::string_view objection = objection_to(real, source); !objection.empty())
    throw Failure(fmt::format("cannot write the backup to {}: {}", target.string(), objection),
                  "name a new file");
  Sqlite original(source);
  if (original.integer("PRAGMA application_id") != application_id)
    throw original.damaged("it is no state file");

  std::string draft = real.string() + ".XXXXXX";
  if (!Descriptor(::mkostemp(draft.data(), O_CLOEXEC)))
    throw Failure(system_failure("write the backup to", target).what());
  try {
    original.copy_to(draft);
    // SQLite would apply a WAL that a reader of the earlier backup has left behind.
    fs::remove(log_path(real));
    fs::remove(index_path(real));
    fs::rename(draft, real);
  } catch (const std::exception& failure) {
    ::unlink(draft.c_str());
    throw Failure(fmt::format("cannot write the backup to {}: {}", target.string(), failure.what()));
  }
  sync_folder_of(real);
}

}  // namespace rowcall::state
