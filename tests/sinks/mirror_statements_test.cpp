#include "sinks/sql/mirror_statements.hpp"

#include <doctest/doctest.h>

#include "core/event/json_text.hpp"
#include "sinks/sql/mirror_name.hpp"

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

TEST_CASE("the server's text takes the place of a value, but in a column of JSON only that of JSON") {
  const MirrorTarget target = small_target();
  const auto record = [&](std::string_view row, std::string_view exact) {
    return MirrorStatements(target).fit(row, {"id"}, false, exact).record;
  };
  CHECK(record(R"({"id":1,"v":[7],"j":null})", R"({"v":"[0:0]={7}","j":"null\n"})") ==
        R"({"id":1,"v":"[0:0]={7}","j":"null\n"})");
  CHECK(record(R"({"id":1,"j":[]})", R"({"v":"x","j":"{}"})") == R"({"id":1,"j":"[]"})");
}

TEST_CASE("a page may cascade by its deletes, and by a referenced column outside its key") {
  MirrorTarget target = small_target();
  const auto may_cascade = [&](std::string_view json, bool is_delete) {
    const MirrorStatements statements(target);
    const MirrorRow row = statements.fit(json, {"id"}, is_delete);
    return statements.may_cascade(std::array{&row});
  };
  target.columns[0].cascades_updates = target.columns[1].cascades_updates = true;
  CHECK(may_cascade(R"({"id":1,"v":"a"})", false));
  CHECK_FALSE(may_cascade(R"({"id":1,"j":1})", false));
  CHECK_FALSE(may_cascade(R"({"id":1,"v":"a"})", true));
  target.cascades_deletes = true;
  CHECK(may_cascade(R"({"id":1})", true));
}

TEST_CASE("a star in a mirror's name stands for that part of the source's name") {
  const auto target = [](std::string_view mirror, std::string_view source) {
    return MirrorName::parse(mirror).target_of(source).text();
  };
  CHECK(target("copy.*", R"(shop."A b")") == R"(copy."A b")");
  CHECK(target("*", "shop.a") == "a");
  CHECK(target("*.*", "a") == "a");
  CHECK(target("*.old", "shop.a") == "shop.old");
  CHECK(target(R"(copy."*")", "") == R"(copy."*")");
  CHECK_THROWS(MirrorName::parse("copy_*.*"));
}

TEST_CASE("a row without its key is refused") {
  CHECK_THROWS_WITH(written({R"({"v":"a"})"}), "the row has no value for its key \"id\"");
  CHECK_THROWS_WITH(written({R"({"id":null})"}), "the row has no value for its key \"id\"");
  CHECK_THROWS_WITH(written({"[1]"}), "the row is not a JSON object");
}

}  // namespace
}  // namespace rowcall::sql
