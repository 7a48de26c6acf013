#pragma once

#include "cursor/catalog/catalog_entry.hpp"
#include "cursor/read/activity.hpp"
#include "cursor/read/read_proof.hpp"
#include "cursor/read/table_reader.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {

class SqlTableReader final : public TableReader {
 public:
  // It is given the time at which the server started, which tells one server from another.
  using TakeTurn = std::function<void(const std::string& server, const LockCost& cost)>;

  // What was read for this table together with others. They answer its questions until it is observed.
  struct EarlyAnswers {
    Stopwatch::time_point asked;
    std::optional<CatalogEntry> entry;
    std::shared_ptr<const ActivityReading> activity;
    std::optional<Observation> seen;  // It was made after that reading.
  };

  // Both outlive it.
  SqlTableReader(const TableSpec& spec, ActivityProbe& probe) : spec_(spec), probe_(probe) {}

  // The calls that follow go through these.
  void use(pg::Connection& connection, TakeTurn take_turn, std::unique_ptr<EarlyAnswers> early = nullptr) {
    early_ = std::move(early);
    connection_ = &connection;
    take_turn_ = std::move(take_turn);
    proof_.reset();
  }
  // Frees what only those calls have needed.
  void end_use() { proof_.reset(); }
  TopChecks::Check& top_check(const CursorValue& maximum);

  Time now() const override { return rowcall::now(); }
  std::int64_t rows_per_page() const override { return PageSize::most_rows; }
  std::shared_ptr<const ActivityReading> activity(Stopwatch::time_point moment) override;
  std::shared_ptr<const ActivityReading> activity_on(const ServerState& server) override;
  Uncommitted uncommitted() override;
  void read_details(ServerState& server) override {
    probe_.server_reader().read_details(*connection_, server);
  }
  CursorOrder rank(const Column& cursor, const std::vector<CursorValue>& values) override;
  std::string database() override;
  Glimpse glimpse() override;
  const TableShape& describe(const ColumnHistory& history) override;
  void require_access() override;
  void take_turn() override;
  Observation observe(const ObservationBounds& bounds) override;
  ServerState server_now() override { return proof_->server(); }
  FirstValue first_value(const Column& added, const TableSince& since) override;
  Definers definers() override;
  std::vector<std::int64_t> partitions() override;
  std::optional<TopDigest> top_digest(const CursorValue& maximum, Stopwatch::time_point moment) override;
  std::unique_ptr<RangeReader> ranges(Layout layout) override;
  KeyFilter filter_for(std::span<const std::string> keys) override;
  Sightings sight(const std::vector<Column>& order, const std::vector<Position>& positions,
                  const std::vector<FormerColumn>& hashed, ServerState& server) override;
  int count_rows(const Column& column, const Position& after, const Position& upto, int most) override;
  CursorValue highest(const Column& column, const Position& upto, std::int64_t skipped) override;
  CursorValue lowest_passing(const Column& column, const RowTest& test) override;
  CursorValue highest_failing(const Column& column, const RowTest& test) override;
  Tally tally(const std::vector<RowTest>& tests) override;
  std::optional<CountedWrites> settled_counts() override;
  std::int64_t count_writes() override;
  TableWrites writes() override;
  std::optional<std::string> write_count(Stopwatch::time_point moment, const std::string& snapshot) override;
  std::optional<std::string> version_digest(Duration rest) override;
  std::string cursor_value(const std::string& typed) override;

 private:
  TableConnection connection() { return {*connection_, proof_.get()}; }
  pg::Rows read(const pg::Sql& sql) { return connection().read_all({sql}, {access_for(spec_)})[0]; }
  pg::Sql test_sql(const Column& column, const RowTest& test) const;

  const TableSpec& spec_;
  ActivityProbe& probe_;
  pg::Connection* connection_ = nullptr;
  TakeTurn take_turn_;
  std::unique_ptr<EarlyAnswers> early_;
  std::string server_started_;
  TableShape shape_;
  std::unique_ptr<ReadProof> proof_;  // There is none before the table is observed.
  PageSize page_size_;
  // settled_counts() has waited since then, for the table in this version on this server.
  std::pair<Stopwatch::time_point, std::string> settling_;
  std::optional<std::pair<CursorValue, std::shared_ptr<TopChecks::Check>>>
      top_check_;  // It was made for this maximum.
  // When writes() was last called, and the count that it gave.
  std::pair<Stopwatch::time_point, std::optional<std::string>> own_count_;
  VersionDigests::Turns version_turns_;
};

}  // namespace rowcall
