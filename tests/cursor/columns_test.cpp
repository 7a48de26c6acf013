#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "cursor/catalog/column_history.hpp"
#include "cursor/catalog/widening.hpp"
#include "cursor/compare/row_migration.hpp"

namespace rowcall {
namespace {

using Names = std::vector<std::string>;

NumberedColumns columns(std::vector<std::int64_t> numbers, Names names, std::string numbering = "first") {
  return {"public.t", std::move(numbering), std::move(numbers), std::move(names)};
}

Column column(const std::string& name, const std::string& type, std::optional<CursorKind> kind = {},
              int modifier = -1) {
  return {pg::Identifier::from_catalog(name),
          pg::QualifiedName::parse("pg_catalog." + type),
          {},
          kind,
          true,
          modifier};
}

TableShape shape_of(const Names& names) {
  TableShape shape{.timezone = "UTC"};
  for (const std::string& name : names) shape.columns.push_back(column(name, "text"));
  shape.all_columns = shape.columns;
  return shape;
}

TEST_CASE("a column is known by its number") {
  ColumnHistory history{columns({1, 2, 3}, {"id", "a", "b"})};
  SUBCASE("two that exchange their names") {
    const ColumnChanges changes = history.follow(columns({1, 2, 3}, {"id", "b", "a"}));
    CHECK(changes.moved == Naming{{"a", "b"}, {"b", "a"}});
    CHECK(changes.added.empty());
    CHECK_FALSE(history.is_gone("a"));
    CHECK(history.with_later_names({"a"}) == Names{"a", "b"});
  }
  SUBCASE("one that is dropped and added again") {
    const ColumnChanges changes = history.follow(columns({1, 3, 4}, {"id", "b", "a"}));
    CHECK(changes.moved == Naming{{"a"}, {""}});
    CHECK(changes.added == Names{"a"});
  }
  SUBCASE("but by its name in a table that was made anew") {
    const ColumnChanges changes = history.follow(columns({1, 2, 3}, {"b", "id", "c"}, "second"));
    CHECK(changes.moved == Naming{{"a"}, {""}});
    CHECK(changes.added == Names{"c"});
    CHECK(history.is_gone("a"));
    CHECK_FALSE(history.is_gone("never"));
  }
}

TEST_CASE("an excluded column and a waiting row are followed through any renames") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Names pool{"a", "b", "c", "d", "e", "f"};
    ColumnHistory history{columns({1, 2, 3}, {"a", "b", "c"})};
    history.note_read(history.last_seen.names);
    for (int step = 0; step < 5; ++step) {
      std::ranges::shuffle(pool, random);
      const Names names(pool.begin(), pool.begin() + 3);
      history.follow(columns({1, 2, 3}, names));
      CHECK(std::ranges::count(history.with_later_names({"b"}), names[1]) == 1);
      std::string row = R"({"a":1,"b":2,"c":3})";
      if (const Naming* naming = history.renaming_for(row)) naming->rename_in(row);
      CHECK(row == "{\"" + names[0] + "\":1,\"" + names[1] + "\":2,\"" + names[2] + "\":3}");
    }
  }
}

TEST_CASE("a new type keeps the values if it is wider") {
  using enum TypeChange;
  const auto change = [](const std::string& from, const Column& to) {
    return FormerColumn{to, from}.change();
  };
  const auto numeric = [](int decimals) {
    return column("x", "numeric", CursorKind::numeric, (20 << 16) + decimals + 4);
  };
  CHECK(change("integer", column("x", "int8", CursorKind::integer)) == none);
  CHECK(change("integer", numeric(2)) == widened);
  CHECK(change("integer", column("x", "text", CursorKind::text)) == other);
  CHECK(change(type_of(numeric(2)), numeric(4)) == widened);
  CHECK(change(type_of(numeric(4)), numeric(2)) == other);
  CHECK(change("date(-1)", column("x", "timestamptz", CursorKind::timestamptz)) == widened);
  CHECK(change("timestamptz(3)", column("x", "timestamptz", CursorKind::timestamptz)) == none);
  CHECK(change("timestamptz(-1)", column("x", "timestamptz", CursorKind::timestamptz, 0)) == other);
}

TEST_CASE("a value is the same if only its type or its locale has changed") {
  const FormerColumn time{column("x", "timestamptz", CursorKind::timestamptz), "timestamp(-1)"};
  const std::string noon = R"("2024-07-01T12:00:00.5")";
  CHECK(time.is_same_value(noon, R"("2024-07-01T12:00:00.5+00:00")", "Europe/Berlin"));
  CHECK(time.is_same_value(noon, R"("2024-07-01T10:00:00.5+00:00")", "Europe/Berlin"));
  CHECK_FALSE(time.is_same_value(noon, R"("2024-07-01T11:00:00.5+00:00")", "Europe/Berlin"));
  CHECK(FormerColumn{column("x", "float8"), "float4"}.is_same_value("0.1", "0.10000000149011612", "UTC"));
  CHECK(is_same_money(R"("-$1,234.50")", R"("-1.234,50 EUR")"));
  CHECK_FALSE(is_same_money(R"("$1,234.50")", R"("-1.234,50 EUR")"));
}

TEST_CASE("a copied row gets what a migration has done to it") {
  RowMigration migration;
  const auto migrated = [&](const Names& names, std::string_view present, bool was_written = false) {
    std::string copied = R"({"id":1,"a":"x"})";
    migration.apply(copied, present, was_written, shape_of(names));
    return copied;
  };
  SUBCASE("a rename") {
    migration.follow({{"a"}, {"b"}}, {"id", "a"});
    CHECK(migrated({"id", "b"}, R"({"id":1,"b":"y"})") == R"({"id":1,"b":"x"})");
  }
  SUBCASE("a drop, unless the row has gone") {
    migration.follow({{"a"}, {""}}, {"id", "a"});
    CHECK(migrated({"id"}, R"({"id":1})") == R"({"id":1})");
    CHECK(migrated({"id"}, "") == R"({"id":1,"a":"x"})");
  }
  SUBCASE("a new column's default") {
    migration.follow({}, {"id", "a"});
    migration.added = {{"n", {"7"}}};
    CHECK(migrated({"id", "a", "n"}, R"({"id":1,"a":"x","n":8})") == R"({"id":1,"a":"x","n":7})");
  }
  SUBCASE("a default of its own, unless it was written since") {
    migration.follow({}, {"id", "a"});
    migration.added = {{"n", {}}};
    const std::string present = R"({"id":1,"a":"x","n":8})";
    CHECK(migrated({"id", "a", "n"}, present) == present);
    CHECK(migrated({"id", "a", "n"}, present, true) == R"({"id":1,"a":"x","n":null})");
  }
}

}  // namespace
}  // namespace rowcall
