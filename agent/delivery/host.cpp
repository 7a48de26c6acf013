#include "agent/delivery/host.hpp"

#include "agent/state/runs.hpp"

namespace rowcall {

std::vector<std::optional<std::string>> Host::recall(const std::vector<std::string>& keys) {
  const state::Transaction snapshot(job_.state, state::Transaction::Mode::read);
  state::Runs runs(job_.state, sink_);
  std::vector<std::optional<std::string>> values;
  values.reserve(keys.size());
  for (const auto& key : keys) values.push_back(runs.recall(key));
  return values;
}

void Host::remember(const std::vector<std::pair<std::string, std::string>>& values) {
  state::Transaction transaction(job_.state);
  state::Runs runs(job_.state, sink_);
  for (const auto& [key, value] : values) runs.remember(key, value);
  transaction.commit();
}

void Host::commit_write(pg::Transaction& transaction, const pg::Database& /*database*/,
                        const Event& /*cause*/, const std::function<void()>& write) {
  write();
  transaction.commit();
}

}  // namespace rowcall
