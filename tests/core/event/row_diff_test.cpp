#include "core/event/row_diff.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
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

}  // namespace
}  // namespace rowcall
