#include "sinks/sql/mirror_sink.hpp"

#include <fmt/core.h>

#include <utility>

#include "core/pg/pool.hpp"
#include "core/text.hpp"
#include "sinks/sql/mirror_check.hpp"
#include "sinks/sql/mirror_sender.hpp"

namespace rowcall::sql {
namespace {

constexpr std::size_t rows_per_page = 5000;

// A column of another type may hold more of each value, and one that is generated takes none.
constexpr pg::Literal held_columns_sql = R"(
SELECT target.n - 1, a.attname, pg_catalog.concat_ws(' ', a.attrelid, a.attnum, a.atttypid, a.atttypmod)
FROM given, pg_catalog.json_array_elements_text(targets) WITH ORDINALITY target(name, n)
JOIN pg_catalog.pg_attribute a ON a.attrelid = pg_catalog.to_regclass(target.name)
WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = '')";

class MirrorSink final : public Sink {
 public:
  MirrorSink(writing::Destination destination, MirrorName name, Place place)
      : destination_(std::move(destination)), name_(std::move(name)), place_(std::move(place)) {}

  Traits traits() const override {
    return {.events_per_try = rows_per_page, .keeps_latest = true, .is_mirror = true};
  }
  const pg::Database* writes_to() const override { return &destination_.database; }
  std::optional<pg::QualifiedName> mirror_of(const pg::QualifiedName& table) const override {
    return name_.target_of(table);
  }

  void render(Scope& scope, Message& message) const override {
    const Event& event = scope.event();
    if (event.kind == EventKind::import || event.kind == EventKind::schedule)
      throw Error(fmt::format("an event of the kind \"{}\" has no row to mirror", name_of(event.kind)));
    if (scope.columns_part() == Scope::Part::row) {
      message.body = event.row;
    } else {
      message.body = scope.rechecked().trigger_data_text();
    }
  }

  std::unique_ptr<Channel> open(SinkHost& host) const override {
    return channel_of(destination_.concurrency,
                      [this, &host] { return std::make_unique<MirrorSender>(destination_, name_, host); });
  }

  std::string preview(const Message& message, SinkHost& host) const override {
    const pg::QualifiedName table = name_.target_of(message.event->origin->table);
    if (host.is_offline()) {
      const bool is_delete = message.event->kind == EventKind::remove;
      return fmt::format("{} {}\n{}", is_delete ? "delete from" : "upsert into", table.text(), message.body);
    }
    pg::Connection connection(destination_.database);
    const MirrorTarget target = MirrorTarget::describe(connection, table);
    const MirrorStatements statements(target);
    const std::vector<std::string>& key = message.event->origin->key;
    const MirrorRow row = statements.fit(message.body, key, message.event->kind == EventKind::remove);
    std::string text = fmt::format("{} {}, by {}\n", row.is_delete ? "delete from" : "upsert into",
                                   table.text(), quoted_list(key, "and"));
    std::vector<std::string> lacking;
    const Json values = Json::parse(message.body);
    for (const auto& [name, value] : values.members()) {
      const auto place = statements.place_of(name);
      if (!place) lacking.push_back(name);
      if (place && row.has_column[*place]) text += fmt::format("  {} = {}\n", name, value.dump());
    }
    if (!row.is_delete && !lacking.empty())
      text += fmt::format("left out: {}\n", quoted_list(lacking, "and"));
    return text;
  }

  std::optional<HeldColumns> held_columns(const std::vector<std::string>& tables) const override {
    Json::Array targets;
    for (const std::string& table : tables) targets.emplace_back(name_.target_of(table).quoted());
    const pg::Rows rows = pg::read(*pg::Pool::Loan(pool_), pg::Sql("WITH given(targets) AS (SELECT ")
                                                               << pg::Param{Json(std::move(targets)).dump()}
                                                               << "::json)" << held_columns_sql);
    HeldColumns held;
    for (int row = 0; row < rows.size(); ++row)
      held[tables.at(rows.integer(row, 0))][rows.text(row, 1)] = rows.text(row, 2);
    return held;
  }

  std::vector<Problem> check() const override {
    return destination_.check([](pg::Connection&, std::vector<Problem>&) {});
  }

  std::vector<Problem> check_use(const SinkUse& use) const override {
    return check_mirror(destination_, name_, place_, use);
  }

 private:
  writing::Destination destination_;
  MirrorName name_;
  Place place_;
  mutable pg::Pool pool_{destination_.database};  // For held_columns(), which all its jobs call.
};

}  // namespace

std::unique_ptr<Sink> mirror_sink(writing::Destination destination, MirrorName name, Place place) {
  return std::make_unique<MirrorSink>(std::move(destination), std::move(name), std::move(place));
}

}  // namespace rowcall::sql
