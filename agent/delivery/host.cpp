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

void Host::remember(const std::vector<Entry>& values) {
  state::Transaction transaction(job_.state);
  state::Runs runs(job_.state, sink_);
  for (const auto& [key, value] : values) runs.remember(key, value);
  transaction.commit();
}

void Host::commit_write(pg::Transaction& transaction, const pg::Database& /*database*/, const Event& cause,
                        const std::function<void()>& write) {
  recorder_.commit(transaction, cause, write);
}

bool Host::commit_shared(pg::Transaction& transaction, const std::function<void()>& write) {
  return recorder_.commit_together(transaction, write);
}

bool Host::tracks_writes(const pg::Database& /*database*/) const {
  return !recorder_.expects_nothing_to_record();
}

}  // namespace rowcall
