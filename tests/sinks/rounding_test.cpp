#include "sinks/sql/rounding.hpp"

#include <doctest/doctest.h>

#include <vector>

namespace rowcall::sql {
namespace {

TEST_CASE("money rounds as its locale does") {
  const Rounding yen("money", "¥10,000,000");
  const Rounding dinar("money", "KD 10,000,000.000");
  const Rounding euro("money", "10.000.000,00 €");
  for (const char* kept : {"1200", "12.00", R"("¥1,200")"}) CHECK_FALSE(yen.changes(kept));
  for (const char* changed : {"1.5", R"("1,200.50")"}) CHECK(yen.changes(changed));
  for (const char* kept : {"1.255", R"("KD 1,234.567")"}) CHECK_FALSE(dinar.changes(kept));
  CHECK(dinar.changes("1.2555"));
  for (const char* kept : {"12", R"("-1.234,50 €")"}) CHECK_FALSE(euro.changes(kept));
  for (const char* changed : {"1.25", R"("1,255 €")", R"("1,234.50")"}) CHECK(euro.changes(changed));
}

TEST_CASE("a type tells the values that it would change") {
  struct Case {
    std::string type;
    std::vector<std::string_view> kept;
    std::vector<std::string_view> changed;
  };
  const std::vector<Case> cases{
      {"numeric(10,2)",
       {"1.23", "1.2300", "100", "0.000", "123e-2", R"("NaN")", "null", R"("")", "[[1.5],[null]]"},
       {"1.234", "-0.001", "1e-3", R"("1.234")", "[1, [1.001]]"}},
      {"numeric(5,0)", {"12", "12.0", "1.2e1"}, {"0.5"}},
      {"numeric(5,-2)", {"1200", "0"}, {"1250", "5"}},
      {"numeric", {"1.23456789012345678901234567890"}, {}},
      {"money", {"1.25", R"("$1,234.50")"}, {"1.255"}},
      {"real",
       {"0.1", "1.2345678", "16777216", "3.4028235e+38", "1e-45", R"("-Infinity")"},
       {"16777217", "0.100000001", "1.23456789012"}},
      {"double precision",
       {"0.30000000000000004", "9.999999999999999e+22", "9007199254740992", "5e-324"},
       {"9007199254740993", "0.12345678901234567890"}},
      {"date",
       {R"("2020-01-01")", R"("2020-01-01T00:00:00+00:00")", R"("0044-03-15 BC")", R"("infinity")"},
       {R"("2020-01-01T10:00:00")", R"("2020-01-01T00:00:00.1")"}},
      {"timestamp(0) with time zone",
       {R"("2020-01-01T12:00:01+05:30")", R"("2020-01-01")"},
       {R"("2020-01-01T12:00:01.4+00:00")"}},
      {"timestamp with time zone",
       {R"("2020-01-01T12:00:01.123456+00:00")"},
       {R"("2020-01-01T12:00:01.1234567+00:00")"}},
      {"timestamp(3) without time zone",
       {R"("2020-01-01T12:00:01.123000+00:00")", R"("0044-03-15T10:00:00 BC")"},
       {R"("2020-01-01T12:00:01.1234")", R"("2020-01-01 12:00+02")"}},
      {"time without time zone", {R"("23:59:59.5")"}, {R"("23:59:59-08")", R"("2020-01-01 10:00:00")"}},
      {"interval", {R"("1 year -2 days 03:04:05.678")"}, {}},
      {"interval year", {R"("2 years")", R"("00:00:00")"}, {R"("1 year 1 mon")"}},
      {"interval day to minute", {R"("1 mon 2 days -03:04:00")"}, {R"("00:00:01")", R"("00:00:00.5")"}},
      {"interval hour to second(1)", {R"("100:00:01.5")"}, {R"("00:00:01.55")"}},
      {"character varying(3)", {R"("ab ")", R"("éé ")", R"("\n\n ")"}, {R"("abc ")"}},
      {"name", {R"("short")"}, {R"("0123456789012345678901234567890123456789012345678901234567890123")"}},
      {"geometry(Point,4326)", {"1.5"}, {}},
  };
  for (const Case& each : cases) {
    const Rounding rounding(each.type);
    for (const std::string_view value : each.kept)
      CHECK_MESSAGE(!rounding.changes(value), each.type, " ", std::string(value));
    for (const std::string_view value : each.changed)
      CHECK_MESSAGE(rounding.changes(value), each.type, " ", std::string(value));
  }
}

TEST_CASE("a pair of types that may round has one that holds both") {
  CHECK(type_without_rounding("numeric(10,4)", "numeric(10,2)") == "numeric");
  CHECK(type_without_rounding("double precision[]", "real[]") == "numeric[]");
  CHECK(type_without_rounding("bigint", "double precision") == "numeric");
  CHECK(type_without_rounding("timestamp without time zone", "date") == "timestamp without time zone");
  CHECK(type_without_rounding("timestamp with time zone", "timestamp(0) with time zone") ==
        "timestamp with time zone");
  CHECK_FALSE(type_without_rounding("numeric(10,2)", "numeric(4,2)"));
  CHECK_FALSE(type_without_rounding("numeric", "integer"));
  CHECK_FALSE(type_without_rounding("integer", "double precision"));
  CHECK_FALSE(type_without_rounding("text", "character varying(3)"));
}

}  // namespace
}  // namespace rowcall::sql
