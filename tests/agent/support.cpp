#include "tests/agent/support.hpp"

#include <doctest/doctest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "agent/state/postgres/postgres.hpp"
#include "agent/state/sqlite/file.hpp"

namespace rowcall::testing {
namespace {

void remove_state(const Config& config) {
  if (!config.state_schema) {
    std::filesystem::remove_all(config.state.parent_path());
    return;
  }
  state::Postgres server(*config.state_schema);
  server.execute("DROP SCHEMA IF EXISTS " + config.state_schema->schema.quoted() + " CASCADE");
}

}  // namespace

bool state_is_in_postgres() {
  const char* back_end = std::getenv("ROWCALL_TEST_STATE");
  return back_end != nullptr && std::string_view(back_end) == "postgres";
}

StatePlace::StatePlace() {
  const std::string name = "rowcall_test_" + std::to_string(::getpid());
  if (state_is_in_postgres()) {
    config_.state_schema = {{"test", pg::ConnectionString::parse("")}, pg::Identifier::parse(name)};
  } else {
    config_.state = std::filesystem::temp_directory_path() / name / "state.db";
  }
}

StatePlace::~StatePlace() {
  CHECK_NOTHROW(remove_state(config_));
}

void StatePlace::run_sql(const std::string& sql) const {
  if (config_.state_schema) return state::Postgres(*config_.state_schema).execute(sql);
  state::File::open(config_.state)->execute(sql);
}

void StatePlace::free_job(const std::string& name) const {
  if (!config_.state_schema) return;
  run_sql("DELETE FROM offers");
  run_sql("UPDATE jobs SET owner = 0 WHERE name = '" + name + "'");
}

}  // namespace rowcall::testing
