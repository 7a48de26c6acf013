#include <doctest/doctest.h>

#include <random>

#include "core/event/compact_row.hpp"
#include "core/event/json_writing.hpp"
#include "core/expr/scope.hpp"

namespace rowcall {
namespace {

TEST_CASE("a row as the server writes it is compacted without parsing") {
  const CompactRow row(R"({"id":1,"meta":{"a": [1, "é \n"], "id": {}}})");
  REQUIRE(row.is_exact());
  CHECK(row.text() == R"({"id":1,"meta":{"a":[1,"é \n"],"id":{}}})");
  REQUIRE(row.members().size() == 2);
  CHECK(row.members()[1].name == R"("meta")");
  CHECK(row.members()[1].value == R"({"a":[1,"é \n"],"id":{}})");
  for (const char* text :
       {"", "{", R"({"a)", R"({"a\)", R"({"a":)", R"({"a":[1)", "[]", "{} 1", "{\"a\":\"\xff\"}"})
    CHECK(!CompactRow(text).is_exact());
}

TEST_CASE("a row of any width is compacted, unless it has a name twice") {
  for (const int width : {2, 32, 33, 1600}) {
    std::string row = "{";
    for (int column = 0; column < width; ++column) row += '"' + std::to_string(column) + R"(":[],)";
    CHECK(CompactRow(row + R"("last":1})").members().size() == width + 1);
    CHECK(CompactRow(row + R"("last":1})").is_exact());
    for (const int repeated : {0, width - 1})
      CHECK(!CompactRow(row + '"' + std::to_string(repeated) + R"(":1})").is_exact());
  }
}

TEST_CASE("the first byte that JSON escapes is found at any place, among any others") {
  std::mt19937 random(1);
  for (int turn = 0; turn < 20'000; ++turn) {
    std::string text(random() % 40, ' ');
    for (char& byte : text)
      byte = static_cast<char>(random() % 4 == 0 ? random() : "!#[] \x7f\xa2\xdc"[random() % 8]);
    const auto is_special = [](unsigned char byte) { return byte < ' ' || byte == '"' || byte == '\\'; };
    REQUIRE(find_json_special(text, 0) == std::ranges::find_if(text, is_special) - text.begin());
    std::string copy;
    TextWriter(copy, random() % 40) << text;
    REQUIRE(copy == text);
  }
}

TEST_CASE("the text of a random $Event is that of its value") {
  const std::vector<std::string> values{
      "1", "null", "1.0", "1e0", "true", R"("a b")", R"("\\\"\t")", R"("é")", "[ ]",
      R"({"x": 1, "y": [2, null]})", R"({ "y":[2,null] , "x":1.00 })", "123456789012345678901234567890", "0",
      "-0.0", R"("/")",
      // These have another text once they are parsed.
      "-0", R"("\u00e9")", R"("\/")", R"({"x":1,"x":2})", R"([{"x":1,"y":{"x":-0}}])"};
  std::mt19937 random(1);
  const auto any_row = [&](std::size_t choices) {
    std::string row;
    for (const char* name : {"a", "b c", R"(\"{)", "a"}) {
      const bool is_repeat = !row.empty() && *name == 'a';
      if ((random() % 12 == 0) != is_repeat) continue;
      row += (row.empty() ? "\"" : ",\"") + std::string(name) + "\":" + values[random() % choices];
    }
    return random() % 50 == 0 ? values[random() % choices] : "{" + row + "}";
  };
  const std::array origins{std::make_shared<const Origin>(),
                           std::make_shared<const Origin>(Origin{R"("T".t)", {"a[", "b\n"}})};
  for (int turn = 0; turn < 4000; ++turn) {
    const std::size_t choices = 1 + random() % values.size();
    const Event event{.id = {random(), turn},
                      .kind = static_cast<EventKind>(turn % 2 == 0 ? 1 : random() % 5),
                      .time = Time(Duration(random())),
                      .origin = origins.at(random() % 2),
                      .row = any_row(choices),
                      .old_row = any_row(choices),
                      .by_filter = random() % 4 == 0};
    if (event.kind == EventKind::update && !event.old_row.starts_with('{')) continue;
    std::string text = "[";
    Scope(event, "j\"").append_event(text);
    REQUIRE(text == "[" + Scope(event, "j\"").json(Scope::Part::event).dump());
  }
}

}  // namespace
}  // namespace rowcall
