#pragma once

#include "cursor/read/activity.hpp"
#include "cursor/read/table_reader.hpp"

namespace rowcall {

class SqlTableReader final : public TableReader {
 public:
  // It is given the time at which the server started, which tells one server from another.
  using TakeTurn = std::function<void(const std::string& server, const LockCost& cost)>;

  // Both outlive it.
  SqlTableReader(const TableSpec& spec, ActivityProbe& probe) : spec_(spec), probe_(probe) {}

  // The calls that follow go through these.
  void use(pg::Connection& connection, TakeTurn take_turn) {
    connection_ = &connection;
    take_turn_ = std::move(take_turn);
  }
  const TopCheck& top_check(const CursorValue& maximum);

  Time now() const override { return rowcall::now(); }
  std::int64_t rows_per_page() const override { return PageSize::most_rows; }
  std::shared_ptr<const ActivityReading> activity(Stopwatch::time_point moment) override;
  std::shared_ptr<const ActivityReading> activity_on(const ServerState& server) override;
  Uncommitted uncommitted() override;
  void read_details(ServerState& server) override {
    probe_.server_reader().read_details(*connection_, server);
  }
  CursorOrder rank(const Column& cursor, const std::vector<CursorValue>& values) override;
  const TableShape& describe() override;
  void take_turn() override;
  Observation observe(const ObservationBounds& bounds) override;
  std::optional<TopDigest> top_digest(const CursorValue& maximum, Stopwatch::time_point moment) override;
  std::unique_ptr<RangeReader> ranges(Layout layout) override;
  Sightings sight(const std::vector<Column>& order, const std::vector<Position>& positions,
                  ServerState& server) override;
  bool has_row_like(const CursorValue& value, const RowSighting& row) override;
  int count_rows(const Column& column, const Position& after, const Position& upto, int most) override;
  CursorValue highest(const Column& column, const Position& upto, std::int64_t skipped) override;
  std::int64_t count_writes() override;
  std::string cursor_value(const std::string& typed) override;

 private:
  pg::Rows read(const pg::Sql& sql) const;

  const TableSpec& spec_;
  ActivityProbe& probe_;
  pg::Connection* connection_ = nullptr;
  TakeTurn take_turn_;
  std::string server_started_;
  TableShape shape_;
  PageSize page_size_;
  std::optional<std::pair<CursorValue, TopCheck>> top_check_;  // It was made for this maximum.
};

}  // namespace rowcall
