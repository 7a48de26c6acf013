#include "core/pg/table_pattern.hpp"

#include <doctest/doctest.h>

#include "core/error.hpp"

namespace rowcall::pg {
namespace {

bool pattern_matches(std::string_view pattern, std::string_view table) {
  return TablePattern::parse(pattern).matches(QualifiedName::parse(table));
}

TEST_CASE("a star stands for any run of characters within one part of a name") {
  CHECK(pattern_matches("tenant_*.orders", "tenant_1.orders"));
  CHECK(pattern_matches("tenant_*.orders", "tenant_.orders"));
  CHECK(pattern_matches("tenant_*.orders", R"("tenant_a-b.c".orders)"));
  CHECK(pattern_matches("*.*", "a.b"));
  CHECK(pattern_matches("a*b*b", "abb"));
  CHECK(pattern_matches("a**c", "abcbc"));
  CHECK_FALSE(pattern_matches("a*b*b", "ab"));
  CHECK_FALSE(pattern_matches("ab*ba", "aba"));
  CHECK_FALSE(pattern_matches("tenant_*.orders", "tenantX1.orders"));
  CHECK_FALSE(pattern_matches("tenant_*.orders", "Tenant_1.orders"));
  CHECK_FALSE(pattern_matches("tenant_*.orders", "tenant_1.orders2"));
  CHECK_FALSE(pattern_matches("*", "a.b"));
  CHECK_FALSE(pattern_matches("*.*", "b"));
}

TEST_CASE("a star in quotes is itself") {
  CHECK_FALSE(TablePattern::try_parse(R"("tenant_*".orders)"));
  CHECK(pattern_matches(R"(t*."a*")", R"(t1."a*")"));
  CHECK_FALSE(pattern_matches(R"(t*."a*")", "t1.ab"));
  CHECK(TablePattern::parse(R"("a.b".c*)").text() == R"("a.b".c*)");
  CHECK(TablePattern::parse(R"(t*."orders")").text() == "t*.orders");
}

TEST_CASE("a pattern for LIKE escapes what is special there") {
  const TablePattern pattern = TablePattern::parse(R"(t_*."5%\*")");
  CHECK(pattern.schema.value().like() == R"(t\_%)");
  CHECK(pattern.name.like() == R"(5\%\\*)");
}

TEST_CASE("a malformed pattern is refused") {
  for (const char* text :
       {"tenant-*.orders", "*.", ".*", "a.b.*", R"("a"*)", R"(*"a")", "t* .a", R"(*."a)"}) {
    CAPTURE(text);
    CHECK_THROWS_AS(TablePattern::parse(text), Error);
  }
  CHECK_THROWS_AS(TablePattern::parse(std::string(64, '*')), Error);
}

}  // namespace
}  // namespace rowcall::pg
