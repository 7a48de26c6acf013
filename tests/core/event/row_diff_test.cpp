#include "core/event/row_diff.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "core/event/event.hpp"

namespace rowcall {
namespace {

using Names = std::vector<std::string>;

TEST_CASE("a column whose text differs has changed only if its value has") {
  CHECK(changed_columns_in_text(R"({"a":1,"b":{"x":1,"y":2},"c":1})",
                                R"({"a":1.0,"b":{"y":2, "x":1},"c":12})") == Names{"c"});
  CHECK(changed_columns_in_text(R"({"a":1})", R"({"a":1,"b":2})").empty());
  CHECK(changed_columns_in_text("{}", R"({"a":1})").empty());
  CHECK(changed_columns_in_text(R"( {"a":1} )", R"({"a":2})") == Names{"a"});
}

TEST_CASE("comparing the text of random rows gives what comparing their values does") {
  const std::array values{
      "1",     "12",    "1.0", "null",     R"("")",          R"("\\")",
      "[1,2]", "[1,3]", "{}",  R"("\",")", R"("},\"b\":1")", R"({"a":1,"b":[{"c":"]"}]})"};
  Names names{"a", "b", "ab", ",", R"(\"})"};
  std::mt19937 random(1);
  const auto any_row = [&](std::size_t choices) {
    if (random() % 8 == 0) std::ranges::shuffle(names, random);
    std::string row;
    for (const std::string& name : names) {
      if (random() % 8 != 0)
        row += (row.empty() ? "\"" : ",\"") + name + "\":" + values.at(random() % choices);
    }
    return "{" + row + "}";
  };
  for (int turn = 0; turn < 3000; ++turn) {
    const std::size_t choices = 1 + random() % values.size();
    const std::string before = any_row(choices);
    const std::string after = any_row(choices);
    CAPTURE(before);
    CAPTURE(after);
    REQUIRE(changed_columns_in_text(before, after) ==
            changed_columns(Json::parse(before), Json::parse(after)));
  }
}

TEST_CASE("only a row's own members are dropped from its text") {
  const auto without = [](std::string row, const std::vector<std::string>& columns) {
    const std::string before = row;
    const bool has_dropped = drop_columns_from_text(row, columns);
    CHECK(has_dropped == (row != before));
    return row;
  };
  CHECK(without(R"({"a":1,"b":1.50,"c":[1, 2]})", {"a", "c"}) == R"({"b":1.50})");
  CHECK(without(R"({"a":{"b": "},"},"b":"\"b\":","ab":2})", {"b"}) == R"({"a":{"b": "},"},"ab":2})");
  CHECK(without(R"({"a":{"b":1}})", {"b"}) == R"({"a":{"b":1}})");
  const std::string quote_in_name = R"({"5\"":null})";
  CHECK(without(quote_in_name, {"5\""}) == "{}");
  CHECK(without("", {"a"}).empty());
}

}  // namespace
}  // namespace rowcall
