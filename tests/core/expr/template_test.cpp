#include "core/expr/template.hpp"

#include <doctest/doctest.h>

#include "core/error.hpp"
#include "core/expr/body.hpp"

namespace rowcall {
namespace {

// An order that goes from DRAFT to RELEASED.
struct Release {
  Event event{.id = {1, 2},
              .kind = EventKind::update,
              .origin = std::make_shared<Origin>(Origin{"public.orders", {"id"}, "id"}),
              .row = R"({"id":7,"status":"RELEASED","by":"kim"})",
              .old_row = R"({"id":7,"status":"DRAFT","by":null})"};
  std::string current_row;

  std::string text(std::string_view source, Escaping escaping = Escaping::none) const {
    Scope scope(event, "releases", 2, current_row);
    return Template::parse(source).render(scope, escaping);
  }

  std::string body(const Json& shape, BodyFormat format = BodyFormat::json) const {
    Scope scope(event, "releases");
    return Body(shape, format).render(scope);
  }

  bool holds(std::string_view source) const {
    Scope scope(event, "releases", 1, current_row);
    return Expression::parse(source).holds(scope);
  }
};

struct AwkwardRow : Release {
  AwkwardRow() {
    event.row = R"({"v":"a\"/<&\r\n{{ id }}","up":"..","dot":".","none":null,"empty":"","n":1.50})";
  }
};

}  // namespace

TEST_CASE_FIXTURE(Release, "$Event and trigger describe an update") {
  CHECK(
      text("{{ $Event }}") ==
      R"({"id":"evt_0000000000000001000000000002","job":"releases","event":"update",)"
      R"("time":"1970-01-01T00:00:00.000Z","config":{"tableName":"public.orders","primaryKeys":["id"]},)"
      R"("data":{"newData":{"id":7,"status":"RELEASED","by":"kim"},"oldData":{"id":7,"status":"DRAFT","by":null},)"
      R"("changed":{"status":{"newVal":"RELEASED","oldVal":"DRAFT"},"by":{"newVal":"kim"}}}})");
  CHECK(text("{{ trigger.[event, collection, record_id, record.by, old.status, source, depth, attempt] }}") ==
        R"(["update","public.orders",7,"kim","DRAFT","records",0,2])");
  CHECK(holds("$context.data.trigger.body = $Event and config.primaryKeys = ['id'] and $keys($)[0] = 'id'"));
  CHECK(text("{{@status}} to {{#status}}, now {{status}}") == "DRAFT to RELEASED, now RELEASED");
}

TEST_CASE_FIXTURE(Release, "an insert has only new values and a delete only old ones") {
  event.row = R"({"id":7,"by":null})";
  event.kind = EventKind::insert;
  CHECK(text("{{ trigger.event }} {{ data.oldData }} {{ data.changed }}") ==
        R"(create {} {"id":{"newVal":7}})");
  event.kind = EventKind::remove;
  event.by_filter = true;
  CHECK(text("{{ $Event.reason }} {{ id }} {{ data.newData }} {{ trigger.record }} {{ data.changed }}") ==
        R"(filter 7 {} {} {"id":{"oldVal":7}})");
}

TEST_CASE_FIXTURE(Release, "a webhook's data may be any JSON") {
  event.kind = EventKind::insert;
  event.row = R"([{"n":1},{"n":2}])";
  CHECK(text("{{ $sum($TriggerData.n) }} {{ data.newData[0] }} {{ data.changed }}{{ n }}") ==
        R"(3 {"n":1} {})");
}

TEST_CASE_FIXTURE(Release, "under recheck a condition sees the row as it is now") {
  current_row = R"({"id":7,"status":"VOID"})";
  CHECK(
      holds("status = 'VOID' and data.newData.status = 'VOID' and data.changed.status.newVal = 'RELEASED'"));
  CHECK(text("{{ status }} {{#status}} {{ $TriggerData.status }}") == "VOID RELEASED RELEASED");
}

TEST_CASE_FIXTURE(Release, "the parser finds the end of a hole") {
  CHECK(text("{{ '}}' }} {{{'a':{'b':id}}}} it's {{ '{{' }}") == R"(}} {"a":{"b":7}} it's {{)");
  CHECK_THROWS_WITH(text("ab {{ id } }"), "position 10, at `} }`: expected an operator or }}");
  CHECK(Template::parse("{{ a }}{{@b}}{{#data}}{{ a }}").bare_names() == std::vector<std::string>{"a", "b"});
}

TEST_CASE_FIXTURE(AwkwardRow, "a value stays data in every kind of text") {
  CHECK(text("{{v}}{{none}}{{gone}}") == "a\"/<&\r\n{{ id }}");
  CHECK(text("{{v}}", Escaping::header) == "a\"/<&  {{ id }}");
  CHECK(text("<b>{{v}}", Escaping::html) == "<b>a&quot;/&lt;&amp;\r\n{{ id }}");
  CHECK(text("/{{v}}/x{{up}}?q=/{{up}}", Escaping::url) ==
        "/a%22%2F%3C%26%0D%0A%7B%7B%20id%20%7D%7D/x..?q=/..");
}

TEST_CASE_FIXTURE(AwkwardRow, "a value cannot lead a URL or a name elsewhere") {
  CHECK_THROWS_WITH(text("/a/{{up}}/b", Escaping::url), R"({{ up }} makes a "." or ".." in the URL's path)");
  CHECK_THROWS_AS(text("/a/{{dot}}{{dot}}?x", Escaping::url), Error);
  for (const auto* url : {"/a/{{empty}}", "/a/{{empty}}/b", "/a/{{empty}}{{empty}}?q"}) {
    CHECK_THROWS_WITH(text(url, Escaping::url), "{{ empty }} leaves a segment of the URL's path empty");
  }
  CHECK(text("/a{{empty}}/?{{empty}}q=/{{empty}}", Escaping::url) == "/a/?q=/");
  CHECK_THROWS_WITH(text("/a/{{none}}", Escaping::url), "{{ none }} is NULL or missing");
  CHECK_THROWS_WITH(text("orders.{{empty}}", Escaping::name), "{{ empty }} is empty");
}

TEST_CASE_FIXTURE(AwkwardRow, "a JSON body is valid and on one line") {
  CHECK(body("{{ $TriggerData }}") == event.row);
  CHECK(body(Json::parse(R"({"n":"{{n}}","t":"\"{{n}}","k{{dot}}":["{{gone}}",1]})")) ==
        R"({"n":1.50,"t":"\"1.50","k.":[null,1]})");
  CHECK(body("{{{n}}: {{v}},\n \"a \\\" {{up}}\": \"{{v}}{{none}}\", \"z\": {{gone}}}") ==
        R"({"1.50":"a\"/<&\r\n{{ id }}","a \" ..":"a\"/<&\r\n{{ id }}","z":null})");
}

TEST_CASE("a JSON body that cannot be valid is refused at once") {
  for (const char* text :
       {"Order {{id}}", "{{a}}{{b}}", "[1{{a}}]", R"("\{{a}}")", R"("\u00{{a}}")", "[1 2]", ""}) {
    CHECK_THROWS_AS(Body(text, BodyFormat::json), Error);
  }
}

TEST_CASE_FIXTURE(Release, "a form body is percent-encoded") {
  CHECK(body("{{ $TriggerData }}", BodyFormat::form) == "id=7&status=RELEASED&by=kim");
  CHECK(body("a={{ 'x&y=z' }}&b={{gone}}", BodyFormat::form) == "a=x%26y%3Dz&b=");
  CHECK(body(Json::parse(R"({"a b":["by {{by}}",2],"c":{"d":"{{id}}"}})"), BodyFormat::form) ==
        "a%20b=by%20kim&a%20b=2&c=%7B%22d%22%3A7%7D");
}

}  // namespace rowcall
