#pragma once

#include <memory>

#include "agent/mirrors/mirror_jobs.hpp"
#include "agent/state/store.hpp"
#include "sinks/sql/mirror_sources.hpp"

namespace rowcall {

// The sources of the mirrors that a configuration keeps in one database.
class ConfiguredSources final : public MirrorSources {
 public:
  // The last two arguments outlive it.
  ConfiguredSources(std::shared_ptr<MirrorJobs> jobs, const pg::Database& destination, state::Store& store)
      : jobs_(std::move(jobs)), destination_(destination), store_(store) {}

  std::optional<Source> source_of(const pg::QualifiedName& target, bool is_visible) override;
  std::vector<Row> read(const Source& source, const std::vector<std::string>& columns,
                        std::span<const std::string> values) override;
  void refill(const Source& source, const std::vector<std::string>& keys) override;

 private:
  const std::shared_ptr<MirrorJobs> jobs_;
  const pg::Database& destination_;
  state::Store& store_;
};

}  // namespace rowcall
