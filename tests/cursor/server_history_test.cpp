#include "cursor/rewind/server_history.hpp"

#include <doctest/doctest.h>

namespace rowcall {
namespace {

using Kind = ServerHistory::Finding::Kind;
using Sightings = std::vector<std::vector<RowSighting>>;
constexpr std::int64_t everything = ServerHistory::everything;

// The job has read a primary up to transaction 100 and place 5000 of its log.
struct History {
  ServerState server{
      .system = "s", .xmin = 100, .xmax = 100, .wal = 5000, .life = {"monday", 1, std::nullopt, "early"}};
  ServerHistory history;

  History() { history.adopt(server, false); }
  Kind kind() const { return history.compare(server, true).kind; }
  std::int64_t kept() const { return history.compare(server, true).kept_wal; }
  void move_on() { server.xmin = server.xmax = 200, server.wal = 9000; }
};

TEST_CASE_FIXTURE(History, "a server that only moves on, or whose statistics are reset, is unchanged") {
  move_on();
  server.life.stats_reset = "later";
  CHECK(kind() == Kind::unchanged);
  CHECK_FALSE(history.needs_details(server));
}

TEST_CASE_FIXTURE(History, "a clean restart keeps everything, unless it is that of an older copy") {
  move_on();
  server.life.started = "tuesday";
  server.checkpoint = 5000;
  CHECK(history.needs_details(server));
  CHECK(kind() == Kind::restarted);
  CHECK(kept() == everything);
  server.checkpoint = 3000;
  CHECK(kept() == 3000);
}

TEST_CASE_FIXTURE(History,
                  "a recovery keeps the log as far as it got, however far the server has come since") {
  move_on();
  server.life.stats_reset = "later";
  SUBCASE("after a crash") {}
  SUBCASE("after a promotion") {
    server.life = {"sunday", 2};
  }
  server.life.recovered_to = 4000;
  CHECK(kept() == 4000);
  server.life.recovered_to = 5000;
  CHECK(kept() == everything);
}

TEST_CASE_FIXTURE(History,
                  "nothing is sure of a recovery whose end is not known, or of a server that has shrunk") {
  server.life.started = "tuesday";
  server.checkpoint = 8000;
  SUBCASE("restarted since") {
    move_on();
    server.life.stats_reset = "later";
  }
  SUBCASE("fewer transactions") {
    server.xmax = 90;
  }
  CHECK(kept() == 0);
}

TEST_CASE_FIXTURE(History, "without the functions of the log, the statistics show a crash") {
  history.wal = server.wal = std::nullopt;
  CHECK(kind() == Kind::unchanged);
  server.life.stats_reset = "later";
  CHECK(kept() == 0);
}

TEST_CASE_FIXTURE(History, "a standby is behind until it has the log, or all transactions have ended there") {
  server = {.system = "s", .standby = true, .xmin = 95, .xmax = 100, .wal = 4000, .life = {"sunday", 1}};
  CHECK(kind() == Kind::behind);
  SUBCASE("the log") {
    server.wal = 5000;
  }
  SUBCASE("the transactions") {
    server.xmin = 100;
  }
  CHECK(kind() != Kind::behind);
  CHECK(kept() == everything);
}

TEST_CASE_FIXTURE(History, "a visit to a standby does not make its primary look restarted") {
  const ServerState standby{
      .system = "s", .standby = true, .xmin = 150, .xmax = 150, .wal = 7000, .life = {"sunday", 1}};
  history.adopt(standby, false);
  history.note_read(standby);
  move_on();
  CHECK(kind() == Kind::unchanged);
}

TEST_CASE_FIXTURE(History, "witnesses stay few, and a loss repeats a bounded multiple of itself") {
  for (int page = 1; page <= 100'000; ++page) history.add_witness({Position::at(std::to_string(page)), 1});
  CHECK(history.witnesses.size() < 30);
  CHECK(history.witnesses.front().rows == 1);
  for (std::size_t index = 1; index < history.witnesses.size(); ++index) {
    const std::int64_t lost = 100'001 - history.witnesses[index].rows;
    CHECK(100'000 - history.witnesses[index - 1].rows <= 4 * lost);
  }
}

TEST_CASE_FIXTURE(History, "a witness that is thinned out hands on the lowest row that it stood for") {
  for (int page = 1; page <= 100; ++page)
    history.add_witness({Position::at("9"), 1, std::vector<std::string>(page == 40 ? 1 : 0, "3")});
  CHECK(std::ranges::count(history.witnesses, std::vector<std::string>{"3"}, &Witness::lowest) == 1);
}

TEST_CASE_FIXTURE(History,
                  "a witness survives by its place in the log or by its content, but not by its xmin") {
  for (const std::int64_t wal : {1000, 2000, 3000})
    history.witnesses.push_back(
        {.wal = wal, .first_hash = "first", .latest = {"latest", "50"}, .horizon = 60});
  CHECK(history.count_survivors(Sightings{{}, {}, {{"other", "50"}}}, 2000) == 2);
  CHECK(history.count_survivors(Sightings{{}, {}, {{"first", "7"}}}, 0) == 3);
  CHECK(history.count_survivors(Sightings{{{"latest", "50"}}, {}, {}}, 0) == 1);
  CHECK(history.count_survivors(Sightings(3), 0) == 0);
  CHECK(history.count_survivors(Sightings{{}, {}, {{"latest", "51"}}}, 0) == 0);
  CHECK(history.count_survivors(Sightings{{}, {{"other", "50"}}, {{"latest", "50"}}}, 1000) == 1);
  history.witnesses[2].frontier = Position::at("9");
  CHECK(history.count_survivors(Sightings{{{"latest", "50"}}, {}, {{"latest", "50"}}}, 0) == 1);
}

TEST_CASE_FIXTURE(History, "only a row that no edit could have made contradicts its witness") {
  history.witnesses.push_back({.latest = {"hash", "50"}, .horizon = (std::int64_t{1} << 32) + 60});
  CHECK_FALSE(history.is_contradicted_by(Sightings{{{"edited", "60"}}}, true));
  CHECK_FALSE(history.is_contradicted_by(Sightings(1), true));
  CHECK_FALSE(history.is_contradicted_by(Sightings{{{"other", "50"}}}, false));
  CHECK(history.is_contradicted_by(Sightings{{{"other", "50"}}}, true));
  CHECK(history.is_contradicted_by(Sightings{{{"hash", "55"}}}, true));
}

}  // namespace
}  // namespace rowcall
