#include "core/settings/input_log.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <utility>

namespace rowcall {
namespace {

thread_local InputLog* recorded_log = nullptr;

// Unlike the time of modification, that of the last change cannot be set back, and also moves with the mode.
std::string stamp_of(const std::filesystem::path& file) {
  struct stat status {};
  // A pipe changes as it is read, and cannot be read again.
  if (::stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return fmt::format("{} {} {} {}.{}", status.st_dev, status.st_ino, status.st_size, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

}  // namespace

InputLog::Recording::Recording(InputLog& log) {
  recorded_log = &log;
}

InputLog::Recording::~Recording() {
  recorded_log = nullptr;
}

void InputLog::note_file(const std::filesystem::path& file) {
  note([file] { return stamp_of(file); });
}

void InputLog::note(std::function<std::string()> stamp) {
  if (recorded_log == nullptr) return;
  recorded_log->stamps_when_read_.push_back(stamp());
  recorded_log->inputs_.push_back(std::move(stamp));
}

InputLog::Stamps InputLog::present_stamps() const {
  Stamps stamps;
  for (const auto& stamp : inputs_) stamps.push_back(stamp());
  return stamps;
}

}  // namespace rowcall
