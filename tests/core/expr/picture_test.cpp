#include <doctest/doctest.h>

#include "core/error.hpp"
#include "core/expr/expression.hpp"

namespace rowcall {
namespace {

using Cases = std::initializer_list<std::pair<std::string, std::string>>;

// The text that the expression gives, or the cause of its error.
std::string result_of(const std::string& source) {
  try {
    return Expression::parse(source).evaluate(std::nullopt).value_or(Json("nothing")).text();
  } catch (const Error& error) {
    const std::string message = error.reveal();
    return message.substr(message.find("`: ") + 3);
  }
}

// Each case has the arguments that follow `start`.
void check_calls(const std::string& start, Cases cases) {
  for (const auto& each : cases) {
    CAPTURE(each.first);
    CHECK(result_of(start + each.first + ")") == each.second);
  }
}

void check_time(const std::string& time, Cases cases) {
  check_calls("$fromMillis($toMillis('" + time + "'), ", cases);
}

TEST_CASE("$formatNumber pads, groups and rounds halves to even") {
  check_calls("$formatNumber(", {{"1234567.891, '#,##0.00'", "1,234,567.89"},
                                 {"1234567, '#,##,##0'", "12,34,567"},
                                 {"12, '#,##,##0'", "12"},
                                 {"7, '000'", "007"},
                                 {"0.125, '0.00'", "0.12"},
                                 {"0.135, '0.00'", "0.14"},
                                 {"999.996, '#,##0.00'", "1,000.00"},
                                 {"0.5, '#.00'", ".50"},
                                 {"0, '#'", "0"},
                                 {"3, '0.##'", "3"},
                                 {"0.00001, '0.00'", "0.00"},
                                 {"0.1234567, '0.000,000,0'", "0.123,456,7"},
                                 {"12345678901234567890.125, '0.00'", "12345678901234567890.12"},
                                 {"missing, '0'", "nothing"}});
}

TEST_CASE("$formatNumber writes signs, percentages and exponents") {
  check_calls("$formatNumber(", {{"-5, '$0.00 each'", "-$5.00 each"},
                                 {"-5, '0.0;(0)'", "(5)"},
                                 {"0.07, '0%'", "7%"},
                                 {"0.0123, '0.0\u2030'", "12.3\u2030"},
                                 {"65432, '0.0e0'", "6.5e4"},
                                 {"65432, 'fee 00.0e00'", "fee 65.4e03"},
                                 {"9.99, '0.0e0'", "1.0e1"},
                                 {"0.00031, '.0e0'", ".3e-3"},
                                 {"0.31, '#e0'", "0.3e0"},
                                 {"0, '0.0e0'", "0.0e0"}});
}

TEST_CASE("$formatNumber takes other signs from its options") {
  check_calls("$formatNumber(",
              {{"1234.5, '#.##0,00', {'decimal-separator': ',', 'grouping-separator': '.'}", "1.234,50"},
               {"-12, '\u0660\u0660\u0660', {'zero-digit': '\u0660', 'minus-sign': '\u2212'}",
                "\u2212\u0660\u0661\u0662"},
               {"0.5, '0 pct', {'percent': 'pct'}", "50 pct"},
               {"-150, 'x0E0|x0E0 down', {'digit': 'x', 'exponent-separator': 'E', 'pattern-separator': '|'}",
                "2E2 down"},
               {"1, '0', {'digit': 'xy'}", "the option digit must be one character"},
               {"1, '0', {'percent': ''}", "the option percent is empty"},
               {"1, '0', {'digit': 1}", "each option of $formatNumber must be a string"}});
}

TEST_CASE("a number's picture that breaks a rule is refused when it is parsed") {
  for (const char* picture : {"", "text", "0;0;0", "0.0.0", "0%%", "0%\u2030", "0 0", "0,", "0,.0", "0.,0",
                              "0,,0", "0#", "0.#0", "0e0%", "0e#", "0e0e0", "0e", ".e0"}) {
    CAPTURE(picture);
    CHECK_THROWS_WITH_AS(Expression::parse(std::string("$formatNumber(n, '") + picture + "')"),
                         doctest::Contains("the picture has"), Error);
  }
  CHECK(result_of("$formatNumber(1, $pad('', 1001, '0'))") == "the picture has more than 1000 characters");
}

TEST_CASE("$fromMillis writes each part of a time in digits, names, words, letters and numerals") {
  check_time("2031-02-03T16:05:09.070Z",
             {{"'[Y]-[M]-[D] [H]:[m]:[s].[f]'", "2031-2-3 16:05:09.070"},
              {"'[FNn], [D1o] [MNn] [Y], [h].[m] [PN]'", "Monday, 3rd February 2031, 4.05 PM"},
              {"'[FN,*-2] [Mn,3-3] [Y01] [Y,2-2] [D,3]'", "MO feb 31 31 003"},
              {"'[Dwo] [dWwo] [YW] [Hwo]'", "third Thirty-Fourth TWO THOUSAND AND THIRTY-ONE sixteenth"},
              {"'[YI] [Mi] [dA] [Da]'", "MMXXXI ii AH c"},
              {"'[f01] [f000001] [f1,1-1] [f0##]'", "07 070000 0 07"},
              {"'[Y0,000,*] [D\u0660\u0661] [ M 01 ]'", "2,031 \u0660\u0663 02"},
              {"'[[[F1]]] [E]'", "[1] ISO"}});
  check_time("1912-12-12T00:20Z", {{"'[Yw] [D1o] [Dwo] [mwo] [h] [P]'",
                                    "one thousand, nine hundred and twelve 12th twelfth twentieth 12 am"}});
}

TEST_CASE("a week belongs to the year and the month of its Thursday") {
  check_time("2027-01-03", {{"'[X]-W[W01]-[F1], week [w] of [xNn]'", "2026-W53-7, week 5 of December"}});
  check_time("2029-12-31", {{"'[X]-W[W01]-[F1], week [w] of [xNn]'", "2030-W01-1, week 1 of January"}});
}

TEST_CASE("$fromMillis takes a zone as an offset or by name") {
  check_time("2031-07-01T02:00Z",
             {{"'[D] [H01]:[m] [Z] [Z0000] [z0]', '-0330'", "30 22:30 -03:30 -0330 GMT-3:30"},
              {"'[Z] [Z0] [Z01:01t]'", "+00:00 +0 Z"},
              {"'[H] [Z01t]', 'Europe/Oslo'", "4 +02"},
              {"(), 'America/New_York'", "2031-06-30T22:00:00.000-04:00"},
              {"'[H]', 'Europe/Olso'", "unknown time zone \"Europe/Olso\""}});
  check_time("2031-01-01T02:00Z", {{"'[H] [Z]', 'Europe/Oslo'", "3 +01:00"}});
  CHECK(result_of("$now('[Y0001]') = $substring($now(), 0, 4)") == "true");
}

TEST_CASE("a time's picture that breaks a rule is refused when it is parsed") {
  for (const char* picture :
       {"[Y", "[]", "[Q]", "[YN]", "[Dq]", "[Z00000]", "[Zw]", "[D,x]", "[D,99999999999]", "[D0\u0661]"}) {
    CAPTURE(picture);
    CHECK_THROWS_WITH_AS(Expression::parse(std::string("n ~> $fromMillis('") + picture + "')"),
                         doctest::Contains("the picture"), Error);
  }
}

TEST_CASE("the uses of $Related are among an expression's names") {
  const auto names =
      Expression::parse("$Related.a[n > 0].b & $count($Related.c) & $keys($Related)").bare_names();
  REQUIRE(names.size() == 3);
  CHECK(related_name_in(names[0]) == "a");
  CHECK(related_name_in(names[1]) == "c");
  CHECK(related_name_in(names[2]) == "");
  CHECK(Expression::parse("($Related := {}; $Related.a)").bare_names().empty());
}

}  // namespace
}  // namespace rowcall
