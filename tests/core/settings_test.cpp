#include <doctest/doctest.h>

#include "core/log.hpp"
#include "core/settings/section.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"

using namespace rowcall;
using namespace std::chrono_literals;

namespace {

std::string report(const Problems& problems) {
  std::string text;
  for (const auto& problem : problems.all()) text += problem.text() + "\n";
  return text;
}

std::string syntax_report(const std::string& text) {
  Problems problems;
  CHECK_FALSE(parse_toml(text, "f.toml", problems));
  return report(problems);
}

}  // namespace

TEST_CASE("durations are seconds or a sum of units") {
  CHECK(parse_duration("90") == 90s);
  CHECK(parse_duration("0.25") == 250ms);
  CHECK(parse_duration("250ms") == 250ms);
  CHECK(parse_duration("1h30m") == 90min);
  CHECK(parse_duration(" 1 h 30 m ") == 90min);
  CHECK(parse_duration("3w") == 21 * 24h);
  CHECK(parse_duration("-1d12h") == -36h);
  for (const char* text :
       {"", "s", "1h30", "5M", "1 month", "1,5s", "--1s", "1h-5m", "nan", "1e999", "9999w"}) {
    CHECK_THROWS_AS(parse_duration(text), Error);
  }
}

TEST_CASE("a calendar span keeps days apart from elapsed time") {
  CHECK(parse_calendar_span("-1w2h").days.count() == -7);
  CHECK(parse_calendar_span("-1w2h").time == -2h);
  CHECK(parse_calendar_span("24h").days.count() == 0);
  CHECK(parse_calendar_span("1.5d").time == 12h);
}

TEST_CASE("durations print short and rounded") {
  CHECK(format_duration(0ms) == "0s");
  CHECK(format_duration(250ms) == "250ms");
  CHECK(format_duration(1500ms) == "1.5s");
  CHECK(format_duration(40s) == "40s");
  CHECK(format_duration(59'800ms) == "1m");
  CHECK(format_duration(90s) == "1m30s");
  CHECK(format_duration(59min + 59s) == "59m59s");
  CHECK(format_duration(76h + 10min) == "3d4h");
  CHECK(format_duration(-2h) == "-2h");
}

TEST_CASE("sizes take decimal and binary units") {
  CHECK(parse_size("512") == 512);
  CHECK(parse_size("1.5 gb") == 1'500'000'000);
  CHECK(parse_size("64MiB") == 64 << 20);
  for (const char* text : {"", "-1", "1G", "1MB2", "1e30"}) CHECK_THROWS_AS(parse_size(text), Error);
  CHECK(format_size(999) == "999B");
  CHECK(format_size(1'250'000'000) == "1.3GB");
  CHECK(format_size(999'999) == "1MB");
}

TEST_CASE("the nearest name is offered only when it is near") {
  const std::vector<std::string> known{"interval", "created_at", "max_backlog", "id"};
  CHECK(did_you_mean("intreval", known) == R"(did you mean "interval"?)");
  CHECK(did_you_mean("created", known) == R"(did you mean "created_at"?)");
  CHECK(did_you_mean("Max-Backlog", known) == R"(did you mean "max_backlog"?)");
  CHECK(did_you_mean("colour", known).empty());
}

TEST_CASE("redaction masks overlapping secrets whole and spares ordinary words") {
  hide("first-overlap");
  hide("overlap-second");
  hide("nect");
  hide("to");
  CHECK(redact("a first-overlap-second b") == "a [redacted] b");
  CHECK(redact("cannot connect to u:nect@host") == "cannot connect to u:[redacted]@host");
}

TEST_CASE("in what others say, a secret is masked however short it is and wherever it stands") {
  Hiding hiding;
  hiding.collect([] {
    for (const char* value : {"red", "7", "ab1de"}) hide(value);
  });
  const std::string masked = redact("Bearer%20ab1de x7 red", WhoseWords::outside);
  CHECK(masked == "Bearer%20[redacted] x[redacted] [redacted]");
  CHECK(redact(masked, WhoseWords::outside) == masked);
  CHECK(redact("7 jobs") == "7 jobs");
}

TEST_CASE("the password of a hidden URL is hidden by itself too") {
  hide("amqp://kim:pass%2Fword@host:5672/path");
  hide("https://host:8443/to@kim");
  CHECK(redact("kim pass%2Fword pass/word 8443/to") == "kim [redacted] [redacted] 8443/to");
}

TEST_CASE("control characters cannot start a line of the log") {
  CHECK(log::printable("a\r\n<3>b\x1b[0m\xc2\x85 é") == R"(a\r\n<3>b\x1b[0m\u0085 é)");
}

TEST_CASE("a syntax error gives the place and none of the text") {
  CHECK(syntax_report("\npassword = trustno1\n") ==
        "f.toml:2: not valid TOML at column 15: expected 'true'\n"
        "hint: text and durations go in straight quotes, as in interval = \"5s\"\n");
  for (const char* value :
       {"918273918273918273918273", "0x918273zz", "\"a\"918273", "9182.73e9999", "f918273"}) {
    CHECK(syntax_report(std::string("password = ") + value).find("9182") == std::string::npos);
  }
}

TEST_CASE("invisible slips are named") {
  CHECK(syntax_report("a = 1\rb = 2").ends_with("hint: save the file with LF or CRLF line ends\n"));
  CHECK(syntax_report("a =\u00a01").ends_with("such as a no-break one; type it again\n"));
}

TEST_CASE("endless nesting is refused") {
  std::string key = "\na";
  for (int i = 0; i < 100'000; ++i) key += ".a";
  CHECK(syntax_report(key + " = 1") ==
        "f.toml:2: a line may hold at most 2000 dots\nhint: break it into several\n");
  Problems problems;
  parse_toml(key.substr(0, 4000) + " = 1", "f.toml", problems);
  CHECK(report(problems) == "f.toml:2: values are nested more than 64 deep\n");
}

TEST_CASE("settings keep the file's order, and dates become text") {
  Problems problems;
  const auto root =
      parse_toml("z = 9007199254740993\na = { y = 2026-10-02T10:00:00Z, b = [true] }", "f", problems);
  CHECK(root.value_or(Setting()).to_json().dump() ==
        R"({"z":9007199254740993,"a":{"y":"2026-10-02T10:00:00Z","b":[true]}})");
}

TEST_CASE("a section reports every wrong value and reads on") {
  Problems problems;
  const Setting root =
      parse_toml("on = \"yes\"\nwait = -1\nnames = \"one\"\ncuont = 1\ntoken = { secret = \"../x\" }", "f",
                 problems)
          .value_or(Setting());
  Reading reading{problems};
  const SettingKeys keys{{"on", forms::flag()},
                         {"wait", forms::quantity()},
                         {"names", forms::text()},
                         {"count", forms::integer(0, 9)},
                         {"token", forms::secret()}};
  Section section(root, "job \"j\"", reading, &keys);
  CHECK_FALSE(section.flag("on"));
  CHECK_FALSE(section.duration("wait"));
  CHECK(section.list("names") == std::vector<std::string>{"one"});
  CHECK_FALSE(section.integer("count"));
  CHECK_THROWS_AS(section.has("undefined"), std::logic_error);
  CHECK_FALSE(section.secret("token"));
  section.refuse_unknown_keys();
  CHECK(report(problems) == R"(f:1: job "j": on must be true or false
hint: write it without quotes
f:2: job "j": wait must be at least 0s
f:5: job "j": token: "../x" is not the name of a secret
hint: a secret is a file directly in the secrets folder; for a path, write { file = "PATH" }
f:4: job "j": unknown key "cuont"
hint: did you mean "count"?
)");
}
