#include <doctest/doctest.h>

#include "core/error.hpp"
#include "sinks/sql/statement.hpp"

namespace rowcall::sql {
namespace {

std::string bound(std::vector<std::string> literals) {
  try {
    const Statement statement(std::move(literals));
    return statement.bind(std::vector<std::optional<std::string>>(statement.holes())).text();
  } catch (const Error& error) {
    return error.what();
  }
}

TEST_CASE("each hole of a statement becomes a parameter") {
  CHECK(bound({"SELECT 'it''s;', ", "::int, a$1 LIMIT", "0; -- done;"}) ==
        "SELECT 'it''s;', $1::int, a$1 LIMIT $2 0; -- done;");
  CHECK(bound({R"(SELECT E'\'', '\', $a$ $$; $a$, /* /* ' */ */ )", ""}) ==
        R"(SELECT E'\'', '\', $a$ $$; $a$, /* /* ' */ */ $1)");
}

TEST_CASE("a hole where no parameter can stand is refused") {
  for (const std::string quote : {"'", "\"", "$$", "$x$"}) {
    CHECK(bound({"SELECT " + quote, quote}) == "a {{ }} stands inside quotes or a comment");
  }
  CHECK(bound({"SELECT 1 -- ", ""}) == "a {{ }} stands inside quotes or a comment");
  CHECK(bound({"NOTIFY c, ", ""}) == "NOTIFY cannot take a {{ }}");
  CHECK(bound({"NOTIFY c, 'fixed'"}) == "NOTIFY c, 'fixed'");
  CHECK(bound({"SET LOCAL a.b = ", ""}) == "SET cannot take a {{ }}");
  CHECK(bound({"TRUNCATE ", ""}) == "PostgreSQL takes no parameters in this kind of statement");
}

TEST_CASE("an entry is one statement inside the sink's transaction") {
  CHECK(bound({"SELECT 1; SELECT 2"}) == "there is more than one statement in an entry");
  CHECK(bound({"/* */ Commit"}) == "a statement cannot begin or end a transaction");
  CHECK(bound({"SELECT $1"}) == "a statement cannot have numbered parameters");
  CHECK(bound({"SELECT 'a"}) == "a quote or comment is not closed");
  CHECK(bound({" -- nothing"}) == "a statement is empty");
}

}  // namespace
}  // namespace rowcall::sql
