#include "agent/state/store.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "agent/state/postgres/migrate.hpp"
#include "agent/state/postgres/shared_store.hpp"
#include "agent/state/sqlite/file_store.hpp"
#include "agent/state/sqlite/migrate.hpp"

// Choosing the back end.
namespace rowcall::state {

std::string describe_state(const Config& config) {
  return config.state_schema ? "the state in " + config.state_schema->text()
                             : "the state file " + config.state.string();
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), host.size() - 1);
  return host.data();
}

std::string agent_name() {
  return fmt::format("{}:{}", host_name(), ::getpid());
}

std::string Store::location() const {
  return engine_->location();
}

bool Store::exists(const Config& config) {
  if (config.state_schema) {
    Postgres server(*config.state_schema);
    return has_state(server);
  }
  const std::filesystem::path real = resolved(config.state);
  require_settled(real);
  return std::filesystem::exists(real);
}

bool Store::opens_unchanged(const Config& config) {
  if (config.state_schema) {
    Postgres server(*config.state_schema);
    return require_known_format(server) == present_format;
  }
  if (!exists(config)) return false;
  Sqlite file(resolved(config.state));
  return require_known_format(file) == present_format;
}

void Store::require_if_configured(const Config& config) {
  if (!config.require_state || exists(config)) return;
  throw Failure(
      fmt::format("{} does not exist, and require_state is set", describe_state(config)),
      fmt::format(
          "{}, or restore a backup; to begin without one, `rowcall run --once --create-state` makes it",
          config.state_schema ? "correct the connection" : "mount its volume"));
}

std::unique_ptr<Store> Store::open(const Config& config) {
  if (!config.state_schema) return std::make_unique<FileStore>(File::open(config.state));
  auto server = std::make_shared<Postgres>(*config.state_schema);
  migrate(*server);
  return std::make_unique<SharedStore>(std::move(server));
}

std::unique_ptr<Store> Store::open_configured(const Config& config) {
  require_if_configured(config);
  return open(config);
}

std::unique_ptr<Store> Store::inspect(const Config& config) {
  return exists(config) ? open(config) : std::make_unique<FileStore>(File::made_anew(":memory:"));
}

std::unique_ptr<Store> Store::temporary() {
  return std::make_unique<FileStore>(File::made_anew(""));
}

}  // namespace rowcall::state
