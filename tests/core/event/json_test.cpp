#include "core/event/json.hpp"

#include <doctest/doctest.h>

#include "core/error.hpp"

namespace rowcall {

TEST_CASE("JSON comes out as it went in") {
  for (const std::string text : {"null", "true", "9007199254740993", "123456789012345678901234567890.50",
                                 "1e400", R"("a\u0000\n\"é")", R"({"b":[1,{}],"a":[]})"}) {
    CHECK(Json::parse(" \n" + text + "\r\n").dump() == text);
  }
}

TEST_CASE("what is not one JSON value is refused") {
  for (const char* text :
       {"", "1 2", "1] [2", "[1,]", "{\"a\":}", "{\"a\":1", "01", "tru", "NaN", R"("\x")", "\"\xFF\""}) {
    CHECK_THROWS_AS(Json::parse(text), Error);
  }
  CHECK_THROWS_WITH(Json::parse(std::string(100000, '[') + std::string(100000, ']')),
                    "JSON is nested deeper than 1000 levels");
}

TEST_CASE("a dump is valid JSON whatever a string holds") {
  CHECK(Json("a\xFF\x01").dump() == "\"a\uFFFD\\u0001\"");
  CHECK(Json::parse(R"("\ud83d\ude00\ud83d")").as_string() == "😀\uFFFD");
}

TEST_CASE("the last member of a name counts") {
  CHECK(Json::parse(R"({"a":1,"b":2,"a":3})").dump() == R"({"a":3,"b":2})");
}

TEST_CASE("JSON numbers are compared exactly and by value") {
  CHECK(Json::parse(R"({"a":1.50,"b":1e2})") == Json::parse(R"({"b":100,"a":1.5})"));
  CHECK(compare_numbers(Json::number("9007199254740993"), Json::number("9007199254740992.9")) > 0);
  CHECK(compare_numbers(Json::number("-1e400"), Json::number("-1e401")) > 0);
  CHECK(Json(0.1) == Json::number("0.10"));
  CHECK(Json::number("9007199254740993.0").as_int() == 9007199254740993);
  CHECK_FALSE(Json::number("9223372036854775808").as_int());
}

TEST_CASE("one member is picked out of an object's text") {
  const std::string text = R"({"x":{"id":1},"s":"\"id\":2","i\u0064":3})";
  CHECK(Json::parse_member(text, "id") == Json(3));
  CHECK_FALSE(Json::parse_member(text, "absent"));
}

}  // namespace rowcall
