#include <doctest/doctest.h>

#include <random>

#include "sinks/lua/entity.hpp"
#include "sinks/lua/operation.hpp"
#include "sinks/lua/pattern_dry_run.hpp"
#include "sinks/lua/script.hpp"
#include "sinks/lua/trial.hpp"

namespace rowcall::lua {
namespace {

using namespace std::chrono_literals;
using Recency = Entity::Recency;

std::string run(const std::string& source, std::string_view row = "{}", Duration limit = 30s) {
  try {
    return Script("script", source, limit).fire({Json::parse(row), {}, "insert"}, {}).returned.dump();
  } catch (const Error& error) {
    return error.reveal();
  }
}

std::string sql_for(const std::string& operation) {
  try {
    const auto returned = Script("script", "return " + operation).fire({}, {}).returned;
    std::string text;
    for (const auto& statement : statements_for(operations_in(returned), "t")) text += statement.text() + ";";
    return text;
  } catch (const Error& error) {
    return error.reveal();
  }
}

TEST_CASE("a script defines fire or is its body") {
  for (const auto* source :
       {"return row.n + 1", "\xEF\xBB\xBF-- function fire(row)\r\nreturn row.n + 1",
        "local function next(n) return n + 1 end function fire (r) return next(r.n) end",
        "local function fire(r) return r.n + 1 end -- done", "fire = function(r) return r.n + 1 end"}) {
    CHECK(run(source, R"({"n":1})") == "2");
  }
  CHECK(run("return {event, next(prev) == nil}") == R"(["insert",true])");
}

TEST_CASE("an error names the script's line") {
  CHECK(run("\nreturn row.a.b") == "script:2: attempt to index a nil value (field 'a')");
  CHECK(run("function fire()\n\n  if then\nend") == "script:3: unexpected symbol near 'then'");
  CHECK(run("\nerror({})") == "script:2: error() was called with a table");
  CHECK(run("\nerror('no\\nway', 0)") == "script:2: no way");
}

TEST_CASE("a script reaches nothing outside itself") {
  CHECK(
      run("return {io, os, require, package, debug, load, dofile, loadfile, coroutine, print, setmetatable, "
          "getmetatable, xpcall, collectgarbage, string.dump}") == "{}");
  CHECK(run("\x1bLua") == "script: a script must be text, not bytecode");
}

TEST_CASE("a script's time is bounded") {
  for (const auto* source : {
           "while true do end",
           "while true do pcall(function() while true do end end) end",
           "return pcall(function() while true do end end)",
           "return ('a'):rep(60):find(('a*'):rep(30) .. 'b')",
           "return ('a'):rep(60):match(('a?'):rep(60) .. ('a'):rep(60))",
           "return ('a'):rep(1e6):gsub('a-b', '')",
           "for _ in ('('):rep(1e6):gmatch('%b()') do end",
           "return ('a'):rep(1e7):find(('a'):rep(1e6) .. 'b', 1, true)",
           "return table.move({}, 1, 1 << 60, 2)",
           "local t, s = {}, ('a'):rep(1e7) for i = 1, 1e4 do t[i] = s end table.sort(t)",
       }) {
    CAPTURE(source);
    CHECK(run(source, "{}", 30ms) == "script:1: the script needs more than 30ms");
  }
  CHECK(run("return (''):rep(1 << 60)") == R"("")");
}

TEST_CASE("a script's memory is bounded") {
  CHECK(run("\nreturn ('a'):rep(1e8)") == "script:2: the script needs more than 64 MiB of memory");
  CHECK(run("local t = {} for i = 1, 60 do t = {t, t} end return t") ==
        "script: in the result, there is more than 64 MiB of data");
  CHECK(run("state.me = state") ==
        "script: in state, a table holds itself, or is nested deeper than 100 levels");

  Script hoarder(
      "script",
      "hoard = hoard or {} while row.greedy do hoard[#hoard + 1] = ('a'):rep(1e6) end return #hoard");
  CHECK_THROWS_AS(hoarder.fire({Json::parse(R"({"greedy":true})")}, {}), Error);
  CHECK(hoarder.fire({}, {}).returned == Json(0));
}

TEST_CASE("the dry run of a pattern finds what Lua finds") {
  const std::vector<std::string> parts{"a",       "b",  ".",  "%a", "%A", "[ab]", "[^a]",
                                       "[a-c%d]", "*",  "+",  "-",  "?",  "(a*)", "(.)%1",
                                       "%b()",    "%(", "()", "^",  "$",  "]",    "%f[a]"};
  Script counter("script", "return select(2, row.text:gsub(row.pattern, ''))");
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string text;
    std::string pattern;
    for (auto left = random() % 9; left > 0; --left) text += "aab1()"[random() % 6];
    for (auto left = random() % 5; left > 0; --left) pattern += parts[random() % parts.size()];
    CAPTURE(text);
    CAPTURE(pattern);
    const auto count = counter.fire({Json::Object{{"text", text}, {"pattern", pattern}}}, {}).returned;
    REQUIRE(count.text() == std::to_string(dry_run_pattern(text, 0, pattern, MatchMode::all, [] {})));
  }
}

TEST_CASE("numbers keep every digit") {
  const std::string row = R"({"big":123456789012345678901234567891,"id":9007199254740993,"part":0.1})";
  CHECK(run("return row", row) == row);
  CHECK(run("return {row.big > 1, 2.5 < row.big, row.big == row.big, 'n' .. row.big, row.id + 2}", row) ==
        R"([true,true,true,"n123456789012345678901234567891",9007199254740995])");
  CHECK(run("return {row.a < row.b, row.a == row.b, math.floor(tonumber(row.a) * 10), row.a * 0}",
            R"({"a":0.33333333333333333333,"b":0.33333333333333333334})") == "[true,false,3,0]");
}

TEST_CASE("a NULL column is nil, and JSON inside a column survives") {
  CHECK(run("return row", R"({"a":null,"j":{"l":[],"n":[null,1],"o":{}}})") ==
        R"({"j":{"l":[],"n":[null,1],"o":{}}})");
}

TEST_CASE("state keeps its keys and values") {
  const auto saved =
      Script("script", "state.seen = {[7] = 1, ['7'] = 2, ['#7'] = 3} state.low = -math.huge").fire({}, {});
  Script reader("script",
                "return {state.seen[7], state.seen['7'], state.seen['#7'], state.low == -math.huge}");
  CHECK(reader.fire({}, Json::parse(saved.state.dump())).returned.dump() == "[1,2,3,true]");
}

TEST_CASE("a number in state keeps its type") {
  const std::string numbers = "{3, 3.0, -0.0, 0.5, 2.0^62, 2.0^63, -2.0^63, 1e300, math.mininteger}";
  const auto saved = Script("script", "state.n = " + numbers).fire({}, {});
  Script reader("script", "for i, n in ipairs(" + numbers +
                              ") do if ('%q'):format(n) ~= ('%q'):format(state.n[i]) then return i end end");
  CHECK(reader.fire({}, Json::parse(saved.state.dump())).returned.dump() == "null");
}

TEST_CASE("state refuses a string that it could not give back") {
  for (const auto* source : {R"(state.s = 'a\xff')", R"(state['\xc3'] = 1)"}) {
    CHECK(run(source) == "script: in state, a string that is not UTF-8 cannot be saved");
  }
  CHECK(run(R"(state.s = 'å\0')") == "null");
}

TEST_CASE("operations become statements with quoted names and bound values") {
  CHECK(sql_for("{op='insert', table='s.U', row={a=1, b=nil, c=null}}") ==
        R"(INSERT INTO "s"."U" ("a", "c") VALUES ($1, NULL);)");
  CHECK(sql_for("{{op='update', table='u', set={a=1}, where={b='x', c=null}}, {op='delete', table='u', "
                "where={a=1}}}") ==
        R"(UPDATE "u" SET "a" = $1 WHERE "b" = $2 AND "c" IS NULL;DELETE FROM "u" WHERE "a" = $1;)");
  for (const auto* nothing : {"nil", "false", "{}", "{op='update', table='u', set={}, where={a=1}}"}) {
    CHECK(sql_for(nothing).empty());
  }
}

TEST_CASE("a doubtful operation is refused") {
  CHECK(sql_for("{op='delete', table='u', where={}}") == "operation 1: where may not be empty");
  CHECK(sql_for("{op='insert', table='public.t', row={}}") ==
        "operation 1: public.t is the event's own table");
  CHECK(sql_for("{op='insert', table='u', row={['a\"']=1}}") ==
        R"(operation 1: "a"" is not a valid name; quote it as in SQL: '"a"""')");
  CHECK(sql_for("{op='insert', table='u', values={}}") == R"(operation 1: insert takes no "values")");
  CHECK(sql_for("{op='merge', table='u'}") == R"(operation 1: op must be "insert", "update" or "delete")");
  CHECK(sql_for("7") == "the script returned a number, not nil, an operation or a list");
}

TEST_CASE("trying a rule gives its operations or its error") {
  const Rule rule{"r", "t", "return {op='insert', table='u', row={e=event, n=row.n+prev.n}}"};
  const Json row = Json::parse(R"({"n":1})");
  CHECK(Json(try_rule(rule, {row, row}).operations).dump() ==
        R"([{"op":"insert","row":{"e":"update","n":2},"table":"u"}])");
  CHECK(try_rule(rule, {row}).error == "script:1: attempt to perform arithmetic on a nil value (field 'n')");
}

struct Sightings {
  // Each event finds the entity as the state file would give it back.
  Recency see(std::uint64_t resets, std::int64_t number, const Json& cursor,
              EventKind kind = EventKind::insert) {
    const Json row(Json::Object{{"at", cursor}});
    const Event event{.id = {resets << 32, number},
                      .kind = kind,
                      .source = source,
                      .origin = origin,
                      .entity = "e",
                      .row = row.dump()};
    const auto recency = entity.recency_of(event, row);
    last = entity.input_of(event, row, recency);
    if (recency == Recency::newest || recency == Recency::late) entity.see(event, row, recency);
    entity = Entity(entity.save());
    return recency;
  }

  std::shared_ptr<const Origin> origin = std::make_shared<Origin>(Origin{"t", {}, "at"});
  EventSource source = EventSource::records;
  Entity entity;
  FireInput last;
};

TEST_CASE_FIXTURE(Sightings, "prev only moves forward") {
  CHECK(see(1, 1, 9) == Recency::newest);
  CHECK(last.event == "insert");
  CHECK(see(1, 3, 11) == Recency::newest);
  CHECK(see(1, 3, 11) == Recency::repeated);
  CHECK(see(1, 4, 10) == Recency::late);
  CHECK(last.prev == last.row);
  CHECK(see(1, 2, 12, EventKind::update) == Recency::late);
  CHECK(see(2, 5, 9) == Recency::replayed);
  CHECK(see(2, 6, 11) == Recency::replayed);
  CHECK(see(2, 7, 12) == Recency::newest);
  CHECK(last.prev.dump() == R"({"at":11})");
  CHECK(last.event == "update");
}

TEST_CASE_FIXTURE(Sightings, "a row that is handed in moves prev only in a job without a table") {
  see(1, 1, 1);
  source = EventSource::manual;
  see(1, 2, 900);
  CHECK(last.prev.dump() == R"({"at":1})");
  source = EventSource::records;
  CHECK(see(1, 3, 2) == Recency::newest);
  CHECK(last.prev.dump() == R"({"at":1})");

  origin = std::make_shared<Origin>();
  source = EventSource::webhook;
  see(1, 4, 7);
  see(1, 5, 8);
  CHECK(last.prev.dump() == R"({"at":7})");
}

TEST_CASE("an entity is saved as it was read") {
  for (const auto* saved : {"[-5,9,[2,0],{\"r\":{\"n\":1}}]\n{\"a\":1}", "[0,-1,[],{}]\nnull"}) {
    CHECK(Entity(saved).save() == saved);
  }
}

TEST_CASE("state is a rule's own, and stays so when its table gains state_id") {
  Entity entity;
  entity.set_state({"r"}, 1);
  entity.set_state({"r2"}, 2);
  CHECK(entity.state({"r", "", "id"}) == Json(1));
  CHECK(entity.state({"r", "later", ""}).is_null());
  entity.set_state({"r", "", "id"}, 3);
  entity = Entity(entity.save());
  CHECK(entity.state({"r", "", "id"}) == Json(3));
  CHECK(entity.state({"r", "", "other"}).is_null());
  CHECK(entity.state({"r2"}) == Json(2));
}

TEST_CASE_FIXTURE(Sightings, "a delete clears prev") {
  see(1, 1, 2);
  see(1, 2, 2, EventKind::remove);
  CHECK(last.event == "delete");
  CHECK(see(1, 3, 1) == Recency::newest);
  CHECK(last.event == "insert");
}

TEST_CASE_FIXTURE(Sightings, "times are ordered, and text where no collation would differ") {
  see(1, 1, "2026-01-02T10:00:00.5+00:00");
  CHECK(see(1, 2, "2026-01-02T10:00:00+00:00") == Recency::late);
  CHECK(see(1, 3, "a2") == Recency::newest);
  CHECK(see(1, 4, "a1") == Recency::late);
  CHECK(see(1, 5, "B") == Recency::newest);
}

}  // namespace
}  // namespace rowcall::lua
