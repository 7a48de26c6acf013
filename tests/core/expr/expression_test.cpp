#include "core/expr/expression.hpp"

#include <doctest/doctest.h>

#include "core/error.hpp"
#include "core/expr/jsonata/budget.hpp"

namespace rowcall {
namespace {

// The result as JSON, nothing, or the message of the error.
std::string outcome(const std::string& source) {
  static const Json order = Json::parse(R"({"id": 9007199254740993, "big": 123456789012345678901234567890.5,
    "note": null, "lines": [{"sku": "b", "n": 2, "tags": ["x"]}, {"sku": "a", "n": 5, "tags": ["y", "z"]},
    {"sku": "b", "n": 1}]})");
  try {
    const auto result = Expression::parse(source).evaluate(order);
    return result ? result->dump() : "";
  } catch (const Error& error) {
    return error.reveal();
  }
}

void check_all(std::initializer_list<std::pair<std::string, std::string>> cases) {
  for (const auto& each : cases) {
    CAPTURE(each.first);
    CHECK(outcome(each.first) == each.second);
  }
}

}  // namespace

TEST_CASE("pasted spaces separate words, and curly quotes are refused") {
  check_all({{"lines[sku\u00A0=\u202F'a'\u3000and\u00A0true].n", "5"},
             {"$length('a\u00A0\u2019')", "3"},
             {"{'a\u00A0b': 1}.`a\u00A0b`", "1"},
             {"note = \u2018a\u2019", "position 8, at `\u2018a\u2019`: this is a curly quote"},
             {"note = \u201Ca\u201D", "position 8, at `\u201Ca\u201D`: this is a curly quote"}});
}

TEST_CASE("paths map, flatten, filter, sort and group") {
  check_all({{"lines.tags", R"(["x","y","z"])"},
             {"lines.tags[0]", R"(["x","y"])"},
             {"(lines.tags)[-1]", R"("z")"},
             {"lines[n > 4].sku", R"("a")"},
             {"lines[n > 4][].sku", R"(["a"])"},
             {"lines.[n]", "[[2],[5],[1]]"},
             {"lines[[0, 2]].n", "[2,1]"},
             {"lines^(>sku, n).n", "[1,2,5]"},
             {"lines{sku: $sum(n)}", R"({"b":3,"a":5})"},
             {"**.n", "[2,5,1]"},
             {"lines[2].*", R"(["b",1])"},
             {"lines[n > 9].sku", ""}});
}

TEST_CASE("operators tell NULL from a missing value") {
  check_all({{"[note = null, gone = null, gone != null]", "[true,false,false]"},
             {"[note ?? 1, gone ?? 2, note ?: 3]", "[null,2,3]"},
             {"gone + 1", ""},
             {"'a' & note & gone & 1.50", R"("anull1.5")"},
             {"'y' in lines.tags and 1 + 2 * 3 = 7 ? [1..3] : 0", "[1,2,3]"}});
}

TEST_CASE("numbers keep every digit and integers are exact") {
  check_all({{"[id + 2, id * 3, id % 10, -id]", "[9007199254740995,27021597764222979,3,-9007199254740993]"},
             {"[id = 9007199254740992, big > 123456789012345678901234567890.4]", "[false,true]"},
             {"'#' & big", R"("#123456789012345678901234567890.5")"},
             {"[$floor(big) < big, $number('9007199254740993') = id]", "[true,true]"},
             {"9223372036854775807 + 1", "9223372036854776000"},
             {"-9223372036854775808 % -1", "0"},
             {"[7 / 2, $string(0.1 + 0.2)]", R"([3.5,"0.3"])"},
             {"[$round(2.5), $round(99.95, 1), $round(-1350, -2), $ceil(-3.7)]", "[2,100,-1400,-3]"}});
}

TEST_CASE("lambdas close over variables and recurse") {
  check_all({{"($add := function($a) { function($b) { $a + $b } }; $add(1)(2))", "3"},
             {"($down := function($n) { $n = 0 ? 'end' : $down($n - 1) }; $down(20000))", R"("end")"},
             {"($shout := $trim ~> $uppercase; ' é  ß ' ~> $shout)", R"("É SS")"},
             {"lines.n ~> $filter(function($n) { $n > 1 }) ~> $reduce(function($a, $b) { $a * $b })", "10"},
             {"$sort(lines, function($a, $b) { $a.n < $b.n }).n", "[5,2,1]"},
             {"$each({'a': 1}, function($v, $k) { $k & $v })", R"("a1")"}});
}

TEST_CASE("the built-in functions work on characters and collections") {
  check_all({{"[$substring('😀añb', 1, 2), $pad('é', -4, 'xy'), $length('😀')]", R"(["añ","xyxé",1])"},
             {"lines.sku.$uppercase() ~> $distinct() ~> $join('+')", R"("B+A")"},
             {"$merge($spread(lines[2]) ~> $reverse())", R"({"n":1,"sku":"b"})"},
             {"$zip($keys(lines), [1, 2])", R"([["sku",1],["n",2]])"},
             {"$base64decode($base64encode('hé'))", R"("hé")"},
             {"[$encodeUrlComponent('a/é'), $decodeUrl('%2F%20')]", R"(["a%2F%C3%A9","%2F "])"},
             {"$toMillis('1970-01-01T01:00:01.234567+01:00')", "1234"},
             {"$fromMillis(0, (), '-0530')", R"("1969-12-31T18:30:00.000-05:30")"},
             {"$toMillis($now()) = $millis()", "true"}});
}

TEST_CASE("regular expressions follow JavaScript") {
  check_all({{R"($replace('Ann Lee', /(\w+) (\w+)/, '$2, $1 $$'))", R"("Lee, Ann $")"},
             {"$match('éab', /A(b)/i)", R"({"match":"ab","index":1,"groups":["b"]})"},
             {R"($split('a\u00a0b c', /\s/))", R"(["a","b","c"])"},
             {R"($contains('a-b.c', /^[\w-.]+$/))", "true"},
             {"/b/('abb').next().start", "2"}});
}

TEST_CASE("an error in an expression gives its position") {
  check_all({{"id == 1", "position 5, at `= 1`: expected a value"},
             {"(id +\n 1", "line 2, position 3, at the end: expected )"},
             {"'é' + 1", "position 5, at `+ 1`: + needs numbers, not a string"},
             {"note > 1", "position 6, at `> 1`: cannot compare null with a number"},
             {"1 / 0", "position 3, at `/ 0`: division by zero"},
             {"$trim(id)", "position 1, at `$trim(id)`: argument 1 of $trim must be a string, not a number"},
             {"false and $nope()", "position 11, at `$nope()`: there is no function $nope"},
             {"$event.id", "position 1, at `$event.id`: there is no variable $event"}});
}

TEST_CASE("what is left out of JSONata is refused by name") {
  check_all(
      {{"$eval('1')", "position 1, at `$eval('1')`: $eval is not supported"},
       {"$shuffle", "position 1, at `$shuffle`: $shuffle is not supported"},
       {"$toMillis(a, '[Y]')", "position 14, at `'[Y]')`: a picture string is not supported in $toMillis"},
       {"function($x)<n>{1}", "position 13, at `<n>{1}`: a function signature is not supported"},
       {"$pad(?, 1)", "position 6, at `?, 1)`: partial application is not supported"},
       {"a.%", "position 3, at `%`: the parent operator % is not supported"},
       {"a@$x", "position 2, at `@$x`: the context binding operator @ is not supported"},
       {"a#$i", "position 2, at `#$i`: the position binding operator # is not supported"},
       {"$ ~> |a|{}|", "position 6, at `|a|{}|`: the transform operator |...| is not supported"}});
}

TEST_CASE("depth, steps and size of an evaluation are bounded") {
  const auto cause = [](const std::string& source) {
    const std::string message = outcome(source);
    return message.substr(message.rfind("`: ") + 3);
  };
  CHECK(cause(std::string(100000, '(')) == "the expression is nested deeper than 200 levels");
  CHECK(cause("($f := function() { 1 + $f() }; $f())") == "the evaluation goes deeper than 1500 levels");
  // Whether steps or seconds run out first depends on the machine.
  CHECK(cause("[1..10000000][$ < 0]").starts_with("the expression takes more than 10"));
  CHECK(cause("$pad('', 1e12)") == "the expression builds more than 256 MiB of values");
  CHECK(cause("$reduce([1..99], function($a, $n) { {'x': $a, 'y': $a} }, $pad('', 1e6))") ==
        "the expression builds more than 256 MiB of values");
  CHECK(cause("$reduce([1..2000], function($a, $n) { {'x': $a} })") ==
        "a value is nested deeper than 1000 levels");
  CHECK(cause("$contains($pad('!', -60, 'a'), /^(a+)+$/)") ==
        "the regular expression gave up: match limit exceeded");
}

TEST_CASE("an evaluation has ten million steps") {
  jsonata::Budget budget;
  for (int step = 0; step < 10'000'000; ++step) budget.step();
  CHECK_NOTHROW(budget.check());
  budget.step();
  CHECK_THROWS_WITH(budget.check(), "the expression takes more than 10000000 steps");
}

TEST_CASE("bare names are those looked up in the row") {
  CHECK(Expression::parse("a.x[y = $$.b] > $sum(c.(z)) and data.w and $.d and {'k': a}").bare_names() ==
        std::vector<std::string>{"a", "b", "c", "data", "d"});
}

TEST_CASE("a column is found by whatever way its row takes") {
  for (const char* source :
       {"v", "$Event.data.(newData.v)", "($r := $TriggerData; $r.v)", "'v' in $keys($Event.data.changed)",
        "$lookup($TriggerData, 'v')", "$TriggerData ~> $lookup('v')", "(function($r) { $r.v })($TriggerData)",
        "($f := function($n, $r) { $r.v }; $f(1, data.oldData))",
        "($f := function($r) { $r.v }; $g := function($s) { $f($s) & $g($s) }; $TriggerData ~> $g)",
        "$map([data.oldData, data.newData], function($r) { $r.v })",
        "$filter($Events.data.newData, function($r) { true }).v",
        "$TriggerData ~> $sift(function($value, $name) { $name != 'v' })"}) {
    CHECK_MESSAGE(Expression::parse(source).column_names() == std::vector<std::string>{"v"},
                  std::string(source));
  }
  for (const char* source :
       {"$map($Related.lines, function($r) { $r.v })", "$join($keys($TriggerData), ', ')",
        "$each($TriggerData, function($value, $name) { $name & 'v' & $value.v })",
        "$merge([$TriggerData, {'v': 1}]).v"})
    CHECK_MESSAGE(Expression::parse(source).column_names().empty(), std::string(source));
}

}  // namespace rowcall
