#include "sinks/lua/rule_fit.hpp"

#include <doctest/doctest.h>

namespace rowcall::lua {
namespace {

using Texts = std::vector<std::string>;
constexpr EventKind inserts = EventKind::insert, updates = EventKind::update, deletes = EventKind::remove;

RuleSource readings(std::set<EventKind> events = {inserts}, Texts entity = {}) {
  return {"j", "readings", std::move(events), std::move(entity),
          RuleSource::Columns{{"id", "engine", "rpm"}, {"id"}}};
}

Rule on(Texts events) {
  return {.name = "r", .source_table = "readings", .on_events = std::move(events)};
}

Texts hints(const Rule& rule, const std::vector<RuleSource>& sources) {
  Texts texts;
  for (const Error& misfit : misfits_of(rule, sources)) texts.push_back(misfit.hint());
  return texts;
}

TEST_CASE("a rule must name a table of one of its jobs") {
  Rule rule = on({});
  CHECK(hints(rule, {readings()}).empty());
  rule.source_table = "public.readings";
  CHECK(hints(rule, {readings()}).empty());
  rule.source_table = "reading";
  CHECK(hints(rule, {readings()}) == Texts{R"(did you mean "readings"?)"});
  CHECK(hints(rule, {}) == Texts{"name a table as the job names it"});
  rule.enabled = false;
  CHECK(hints(rule, {readings()}).empty());
}

TEST_CASE("a rule or its job may name tables by a pattern") {
  const auto is_for = [](const char* rule, const char* job) {
    return is_for_table({.source_table = rule}, job);
  };
  CHECK(is_for("tenant_*.orders", "tenant_*.orders"));
  CHECK(is_for("tenant_1.orders", "tenant_*.orders"));
  CHECK(is_for("*.orders", "tenant_1.orders"));
  CHECK_FALSE(is_for("tenant_*.order", "tenant_*.orders"));
  CHECK_FALSE(is_for("orders", "tenant_*.orders"));
  CHECK_FALSE(is_for("shop.orders", "tenant_*.orders"));
}

TEST_CASE("the columns of a rule and of its script must be read by the job") {
  Rule rule = on({});
  rule.trigger_cols = {"\"engine\"", "RPM"};
  CHECK(hints(rule, {readings()}) == Texts{R"(did you mean "rpm"?)"});
  RuleSource undescribed = readings();
  undescribed.columns.reset();
  CHECK(hints(rule, {undescribed}).empty());

  rule.trigger_cols = {};
  rule.script = "return row.rpm..prev.engine, state.row.RPM, arrow.RPM, row.unrelated, row.";
  CHECK(hints(rule, {readings()}).empty());
  rule.script = "return 'a'..prev.Engine, row.RPM.x";
  CHECK(hints(rule, {readings()}) == Texts{R"(did you mean "engine"?)", R"(did you mean "rpm"?)"});
}

TEST_CASE("a trial shows what a script really reads, under any name") {
  const auto warnings = [](const std::string& script) {
    Rule rule = on({});
    rule.script = script;
    std::string text;
    for (const Error& misfit : misfits_of(rule, {readings()})) text += misfit.what();
    return text;
  };
  for (const auto* script : {"local function fast(reading) return reading.rmp end return fast(row)",
                             "function fire(new, old) if new.id then return old['rmp'] end end",
                             "for _, name in ipairs{'id', 'rmp'} do local _ = prev[name] end"}) {
    CHECK(warnings(script).starts_with(R"(its script reads "rmp", which is no column)"));
  }
  CHECK(warnings("return row.rpm == limit") == "its script reads the variable limit, which is never set");
  CHECK(warnings("cache = cache or {} -- row.rmp\nreturn 'row.rmp' == row.engine").empty());
}

TEST_CASE("the events of a rule must be ones that the job's rows count as") {
  const auto fits = [](Texts events, const RuleSource& source) {
    return hints(on(std::move(events)), {source}).empty();
  };
  CHECK(fits({"insert"}, readings()));
  CHECK(fits({"insert"}, readings({inserts, updates}, {"id"})));
  CHECK_FALSE(fits({"insert"}, readings({inserts}, {"engine"})));
  CHECK_FALSE(fits({"insert"}, readings({updates})));
  CHECK(fits({"update"}, readings({inserts}, {"engine"})));
  CHECK(fits({"update"}, readings({inserts, updates})));
  CHECK_FALSE(fits({"update"}, readings()));
  CHECK(fits({"delete"}, readings({deletes})));
  CHECK_FALSE(fits({"delete"}, readings()));
  CHECK_FALSE(fits({"insert", "update"}, readings({deletes})));
  CHECK(hints(on({"delete"}), {readings(), readings({deletes})}).empty());
}

TEST_CASE("a rule's revision changes with each of its columns") {
  const Rule rule = on({});
  std::vector<Rule> edits(7, rule);
  edits[0].source_table = "t";
  edits[1].script = "return";
  edits[2].version = 2;
  edits[3].enabled = false;
  edits[4].trigger_cols = {"insert"};
  edits[5].on_events = {"insert"};
  std::set<std::string> revisions;
  for (const Rule& edit : edits) revisions.insert(edit.revision());
  CHECK(revisions.size() == edits.size());
  CHECK(edits[6].revision() == rule.revision());
}

}  // namespace
}  // namespace rowcall::lua
