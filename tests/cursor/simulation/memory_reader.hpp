#pragma once

#include <functional>

#include "cursor/read/table_reader.hpp"
#include "tests/cursor/simulation/memory_server.hpp"

namespace rowcall::simulation {

// The number of the version that a change's JSON shows.
int version_in(const std::string& json);

// Answers as SqlTableReader would. `meanwhile` runs before each statement, so writers can come between any
// two.
class MemoryReader final : public TableReader {
 public:
  MemoryReader(MemoryServer& server, const TableSpec& spec, int rows_per_page,
               std::function<void()> meanwhile)
      : server_(server), spec_(spec), rows_per_page_(rows_per_page), meanwhile_(std::move(meanwhile)) {}

  // Comes before each poll.
  void use() { proves_reads_ = false; }
  Stopwatch::time_point steady_now() const { return Stopwatch::time_point(server_.clock.time_since_epoch()); }

  Time now() const override { return server_.clock; }
  std::int64_t rows_per_page() const override { return rows_per_page_; }
  std::shared_ptr<const ActivityReading> activity(Stopwatch::time_point moment) override;
  std::shared_ptr<const ActivityReading> activity_on(const ServerState&) override { return activity({}); }
  Uncommitted uncommitted() override;
  void read_details(ServerState& server) override;
  CursorOrder rank(const Column& column, const std::vector<CursorValue>& values) override;
  std::string database() override { return "shop"; }
  const TableShape& describe(const ColumnHistory& history) override;
  void require_access() override {}
  void take_turn() override {}
  Observation observe(const ObservationBounds& bounds) override;
  ServerState server_now() override { return observed_; }
  FirstValue first_value(const Column&, const TableSince&) override { return server_.x->first_value; }
  Definers definers() override;
  std::vector<std::int64_t> partitions() override { return {}; }
  Glimpse glimpse() override { return {}; }
  Tally tally(const std::vector<RowTest>& tests) override;
  std::optional<CountedWrites> settled_counts() override { return writes().counted; }
  std::optional<TopDigest> top_digest(const CursorValue& maximum, Stopwatch::time_point moment) override;
  std::unique_ptr<RangeReader> ranges(Layout layout) override;
  KeyFilter filter_for(std::span<const std::string> /*keys*/) override {
    throw Error("no poll chooses rows by their keys");
  }
  Sightings sight(const std::vector<Column>& order, const std::vector<Position>& positions,
                  const std::vector<FormerColumn>& hashed, ServerState& server) override;
  int count_rows(const Column& column, const Position& after, const Position& upto, int most) override;
  CursorValue highest(const Column& column, const Position& upto, std::int64_t skipped) override;
  CursorValue lowest_passing(const Column& column, const RowTest& test) override;
  CursorValue highest_failing(const Column& column, const RowTest& test) override;
  std::int64_t count_writes() override { return server_.disk.writes; }
  TableWrites writes() override;
  std::optional<std::string> write_count(Stopwatch::time_point, const std::string&) override {
    return fmt::format("{} {}", server_.files, server_.reported_writes);
  }
  std::optional<std::string> version_digest(Duration) override { return std::nullopt; }
  std::string cursor_value(const std::string& typed) override { return typed; }

 private:
  class Ranges;

  void begin_statement();
  std::string json_of(const Row& row) const;
  // One statement: the committed rows in a range, in order.
  std::vector<const Row*> select(const std::vector<Column>& order, const Position& after,
                                 const Position& upto);

  MemoryServer& server_;
  const TableSpec& spec_;
  int rows_per_page_;
  std::function<void()> meanwhile_;
  TableShape shape_;
  ServerState observed_;
  bool proves_reads_ = false;
};

}  // namespace rowcall::simulation
