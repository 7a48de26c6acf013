#pragma once

#include "agent/state/sql/backend.hpp"
#include "agent/state/sqlite/file.hpp"

namespace rowcall::state {

// The store in an SQLite file, which one agent at a time uses.
class FileStore : public Store, private Ownership {
 public:
  explicit FileStore(const std::shared_ptr<File>& file)
      : Store(file), Ownership(*file, std::make_shared<Lease>()), file_(*file), connections_{file} {}

  std::unique_ptr<Store> open_another() override {
    return std::make_unique<FileStore>(connections_.emplace_back(File::open(file_.file())));
  }
  bool is_in_use() override { return file_.file().is_absolute() && AgentLock::is_held(file_.file()); }
  SavedJobs take_jobs(const Config& config, const std::vector<std::string>& only) override;
  std::int64_t outside_version() override { return file_.outside_version(); }
  Ownership& ownership() override { return *this; }

  // guard.cpp
  std::unique_ptr<Guard> guard(AgentLock* lock, const std::filesystem::path& configured) override;

 private:
  Query jobs_of_live_agents() override;

  File& file_;
  std::vector<std::shared_ptr<File>> connections_;              // Its own, then those of open_another().
  std::vector<std::shared_ptr<const JobConfig>> taken_config_;  // What take_jobs() was last given.
};

}  // namespace rowcall::state
