#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "agent/state/errors.hpp"
#include "core/handle.hpp"

// The state file and the files beside it, as the file system sees them.
namespace rowcall::state {

Failure system_failure(std::string_view action, const std::filesystem::path& path, int number = errno);

// Absolute, and the same for every name of one file.
std::filesystem::path resolved(const std::filesystem::path& path);

// Each of these takes the resolved path of the state file.
std::filesystem::path log_path(const std::filesystem::path& state);
std::filesystem::path index_path(const std::filesystem::path& state);
std::filesystem::path lock_path(const std::filesystem::path& state);
// An agent leaves this file when its state file is replaced. It holds that agent's state, or is empty.
std::filesystem::path replaced_path(const std::filesystem::path& state);

// Makes the folders too. Gives no descriptor, and sets errno, if the file exists or cannot be made.
Descriptor create_private(const std::filesystem::path& path);
void sync_folder_of(const std::filesystem::path& path);

// Tells a file from another that has taken its name. No other file can get it while the first is open.
struct FileId {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;

  // Nothing if there is no such file. Throws Failure if that cannot be told.
  static std::optional<FileId> at(const std::filesystem::path& path);
  static std::optional<FileId> of(const Descriptor& file);
  bool operator==(const FileId&) const = default;
};

struct StateFileIds {
  std::optional<FileId> main_file;
  std::optional<FileId> log;
  std::optional<FileId> index;

  static StateFileIds at(const std::filesystem::path& state);
  bool operator==(const StateFileIds&) const = default;
};

// A state file appears whole or not at all: it is written under another name first.
class Draft {
 public:
  // Makes an empty file beside `state`.
  explicit Draft(const std::filesystem::path& state);
  Draft(const Draft&) = delete;
  ~Draft();

  const std::filesystem::path& path() const { return path_; }
  // Makes the draft the state file, unless there is one other than `expected`; then it gives false.
  bool publish(const std::optional<FileId>& expected = {}) const;

 private:
  std::filesystem::path state_;
  std::filesystem::path path_;
};

// The lock file names the files that its agent has open. Errors are ignored, since the agent can do without.
void note_open_files(const Descriptor& lock, const StateFileIds& files);
bool has_had_an_agent(const std::filesystem::path& state);

Failure replaced_failure(const std::filesystem::path& state);
// Throws Failure if the state was replaced under an agent, and nobody has chosen yet which to keep. If a
// running agent has other files open than those that are there, this waits for it to notice: SQLite would mix
// the agent's WAL with the wrong file.
void require_settled(const std::filesystem::path& state);

}  // namespace rowcall::state
