#include <doctest/doctest.h>
#include <sys/syscall.h>

#include <cerrno>

#include "tests/agent/support.hpp"

namespace {

bool syncs_fail = false;

int sync_unless_failing(long call, int descriptor) {
  errno = EIO;
  return syncs_fail ? -1 : static_cast<int>(::syscall(call, descriptor));
}

}  // namespace

// These take the place of the C library's in this program, for SQLite too.
extern "C" int fsync(int fd) {
  return sync_unless_failing(SYS_fsync, fd);
}
extern "C" int fdatasync(int fildes) {
  return sync_unless_failing(SYS_fdatasync, fildes);
}

namespace rowcall::testing {
namespace {

struct BadDisk {
  StatePlace place;
  std::unique_ptr<state::Store> store = place.open();
  state::SavedJob saved = store->ownership().take_jobs({.jobs = {job_named("j")}}, {}).at("j");

  BadDisk() { syncs_fail = true; }
  ~BadDisk() { syncs_fail = false; }
};

TEST_CASE_FIXTURE(BadDisk, "a new configuration or a command that cannot be synced changes nothing") {
  CHECK_THROWS_AS(store->ownership().take_jobs({.jobs = {job_named("k")}}, {}), state::Failure);
  CHECK_THROWS_AS(store->commands().set_paused(saved.id, true), state::Failure);
  syncs_fail = false;
  const auto jobs = place.open()->jobs();
  REQUIRE(jobs.size() == 1);
  CHECK_FALSE(jobs.at(saved.id).removed);
  CHECK_FALSE(jobs.at(saved.id).paused);
}

TEST_CASE_FIXTURE(BadDisk, "no sink sees an event before it is synced") {
  const auto job = store->open_job(saved.id, state::Store::Role::owner);
  const auto sink = job->open_sink(saved.sinks.at("out").id);
  CHECK_THROWS_AS(job->append({.entries = {{event_of("x", "{}")}}}), state::Failure);
  CHECK_THROWS_AS(sink->read_log(1), state::Failure);
  syncs_fail = false;
  CHECK(sink->read_log(1).size() == 1);
}

}  // namespace
}  // namespace rowcall::testing
