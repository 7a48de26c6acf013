#include <doctest/doctest.h>

#include <random>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "sinks/lua/outline.hpp"
#include "sinks/lua/script.hpp"

namespace rowcall::lua {
namespace {

std::string result_of(const std::string& source) {
  try {
    const Json row = Json::parse(R"({"id":1,"note":null,"off":false})");
    return Script("script", source).fire({row, {}, "insert"}, {}).returned.dump();
  } catch (const Error& error) {
    return error.reveal();
  }
}

TEST_CASE("a where loses no term, however it is built") {
  for (const auto* source : {
           "return {where = {id = row.id, note = row.note}}",
           "return {where = {id = 1; note = row.nite;}}",
           "return {where = {id = 1, ['no' .. 'te'] = prev.note}}",
           "return {{op = 'insert'}, {['where'] = {note = nil, id = 1}}}",
           "local w = {} w.id = 1 w.note = row.note return {where = w}",
           "local w = {id = 1} for _, c in ipairs{'note'} do w[c] = row[c] end return {where = w}",
           "local function by(t) return {where = t} end return by{id = 1, note = (function() end)()}",
           "function fire(r) return {where = r} end",
       }) {
    CAPTURE(source);
    CHECK(result_of(source) == R"(script: the term "note" of where is nil)");
  }
}

TEST_CASE("nil is no fault elsewhere, or once the term has a value") {
  CHECK(result_of("return {set = {a = nil}, where = {note = row.note or null, off = row.off}}") ==
        R"({"set":{},"where":{"note":null,"off":false}})");
  CHECK(result_of("local w = {a = row.note} w.a = w.a or 2 return {where = w}") == R"({"where":{"a":2}})");
  CHECK(result_of("-- where\nlocal t = {a = nil,\nb = row.x.y}") ==
        "script:3: attempt to index a nil value (field 'x')");
}

// A script is rewritten only if it has the word, so a comment gives the same script in both forms.
TEST_CASE("noting the nil cells changes no result") {
  const std::vector<std::string> forms{
      "{}",
      "{a = @}",
      "{a=@;b=@,}",
      "{@, @}",
      "{[ [[k}]] ] = @}",
      "{['x\\'}'] = @ --[==[ } ]] ]==]\n}",
      "{a = @ -- }\n, end_ = @}",
      "same{a = @}",
      "(function() return same end){}{a = @}",
      "(function(...) local a, b = ... if a then return {b = b, c = ...} end end)(@, @)",
      "{f = (function() for _, v in pairs{k = 1, l = 1} do repeat until {} return v, @ end end)()}",
      "(function() local t = {a = @}\n(same)(t) t[1], t.b = nil, @ return t end)()",
      "#{a = @}",
      "not{a = @}",
      "{a = 1 == 1., b = @ and .5 or 0x1p1}",
      "({a = @}).a",
      "nil",
      "false",
      "'{'",
      "row.note",
      "1"};
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string source = "local function same(value) return value end return@";
    for (int left = 8; source.find('@') != source.npos; --left)
      source.replace(source.find('@'), 1, left > 0 ? " " + forms[random() % forms.size()] : " nil");
    CAPTURE(source);
    const std::string plain = result_of(source);
    REQUIRE_FALSE(plain.starts_with("script"));
    REQUIRE(result_of(source + " -- where") == plain);
  }
}

TEST_CASE("a script whose functions nothing calls is refused") {
  for (const auto* source : {"function fier(row) return 1 end", "local Fire = function(row) return 1 end"})
    CHECK(result_of(source).starts_with("script: it has functions, but none is named fire"));
  CHECK(result_of("local function check() error('no', 0) end check()") == "script:1: no");
  CHECK(result_of("local text = 'function fire(' return row.id") == "1");
}

TEST_CASE("an outline has the operations of every branch") {
  const Outline outline = outline_of(R"(
    if row.a then return {op = "insert", table = 'log', row = {a = f(1, 2), ['"B c"'] = {}}} end
    return {{op = "delete", table = "u", where = w}, {op = "insert", table = "log_" .. row.b}})");
  CHECK(Json(outline.operations).dump() ==
        R"([{"op":"insert","table":"log","row":{"a":null,"\"B c\"":null}},{"op":"delete","table":"u"}])");
}

}  // namespace
}  // namespace rowcall::lua
