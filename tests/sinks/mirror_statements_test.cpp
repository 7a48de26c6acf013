#include "sinks/sql/mirror_statements.hpp"

#include <doctest/doctest.h>

#include "core/event/json_text.hpp"

namespace rowcall::sql {
namespace {

using Texts = std::vector<std::string>;

MirrorTarget small_target() {
  const auto named = pg::Identifier::from_catalog;
  return {pg::QualifiedName::parse("copy"),
          {{named("id"), "integer"}, {named("v"), "text"}, {named("j"), "json", TargetColumn::Base::json}}};
}

// Each statement's first word and its records. A row that starts with a minus is deleted.
Texts written(const Texts& events) {
  const MirrorTarget target = small_target();
  const MirrorStatements statements(target);
  std::vector<MirrorRow> rows;
  std::vector<const MirrorRow*> page;
  rows.reserve(events.size());
  for (const std::string& event : events) {
    const bool is_delete = event.starts_with('-');
    page.push_back(&rows.emplace_back(statements.fit(event.substr(is_delete ? 1 : 0), {"id"}, is_delete)));
  }
  Texts summary;
  for (const pg::Sql& statement : statements.write(page))
    summary.push_back(statement.text().substr(0, 7) + statement.params().at(0).value_or(""));
  return summary;
}

TEST_CASE("JSON is split at its own commas and colons only") {
  using Parts = std::vector<std::string_view>;
  const auto raw_parts = [](std::string_view text) {
    Parts parts;
    for (std::string_view rest = text.substr(1); !rest.empty();) {
      const auto [name, value] =
          text[0] == '{' ? take_json_member(rest) : JsonMember{{}, take_json_item(rest)};
      parts.insert(parts.end(), {name, value});
    }
    std::erase(parts, "");
    return parts;
  };
  CHECK(raw_parts(R"({"a\\" : [1, {"b": 2}], "c":"\",]:"})") ==
        Parts{R"("a\\")", R"([1, {"b": 2}])", R"("c")", R"("\",]:")"});
  CHECK(raw_parts("[[],null]") == Parts{"[]", "null"});
  CHECK(raw_parts("[ ]").empty());
}

TEST_CASE("a page is one delete and one upsert, of the last version of each row") {
  CHECK(written({R"({"id":1,"v":"a"})", R"(-{"id":2,"v":"b"})", R"({"id":3,"v":"c"})", R"({"id":1,"v":"d"})",
                 R"(-{"id":3,"v":"c"})", R"({"id":2,"v":"e"})"}) ==
        Texts{R"(DELETE [{"id":3}])", R"(INSERT [{"id":1,"v":"d"},{"id":2,"v":"e"}])"});
}

TEST_CASE("rows with other columns get a statement of their own, in order") {
  CHECK(written({R"({"id":1,"v":"a"})", R"({"id":1,"unknown":0})", R"({"id":2})"}) ==
        Texts{R"(INSERT [{"id":1,"v":"a"}])", R"(INSERT [{"id":1},{"id":2}])"});
}

TEST_CASE("a json column's text travels as it is written") {
  CHECK(written({R"({"id":1,"j":{"a" : "\u0000"}})"}) ==
        Texts{R"(INSERT [{"id":1,"j":"{\"a\" : \"\\u0000\"}"}])"});
}

TEST_CASE("a row without its key is refused") {
  CHECK_THROWS_WITH(written({R"({"v":"a"})"}), "the row has no value for its key \"id\"");
  CHECK_THROWS_WITH(written({R"({"id":null})"}), "the row has no value for its key \"id\"");
  CHECK_THROWS_WITH(written({"[1]"}), "the row is not a JSON object");
}

}  // namespace
}  // namespace rowcall::sql
