#include "core/event/key_text.hpp"

#include <doctest/doctest.h>

#include "core/event/event.hpp"

namespace rowcall {
namespace {

TEST_CASE("a key that is cut out of a row's text is the one that parsing gives") {
  const std::vector<std::string> rows{
      R"({"id":7,"a\"b":"x","n":1.50})",
      R"({"in":{"id":1,"n":[2,"}"]},"note":"\"id\":3,\\","n":null,"a\u0022b":[1,{}],"id":"7,\"]"})",
      R"( { "id" : 12345678901234567890 , "n" : true , "a\"b" : {"k": ":"} } )"};
  for (const std::string& row : rows) {
    for (const std::vector<std::string>& columns :
         {std::vector<std::string>{"id"}, {"a\"b"}, {"n", "id"}, {"id", "missing"}}) {
      CAPTURE(row);
      CHECK(Json::parse(key_in_text(row, columns)) == key_value(Json::parse(row), columns));
    }
  }
}

TEST_CASE("what has none of the key's columns has no key") {
  for (const char* row : {"{}", R"({"i":1,"idx":2})", "[1]", "7", ""}) {
    CHECK(key_in_text(row, {"id"}).empty());
    CHECK(key_in_text(row, {"id", "n"}).empty());
  }
  CHECK(key_in_text(R"({"id":1})", {}).empty());
}

}  // namespace
}  // namespace rowcall
