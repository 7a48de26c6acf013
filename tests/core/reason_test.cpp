#include "core/reason.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "core/error.hpp"
#include "core/settings/secret.hpp"

namespace rowcall {
namespace {

static_assert(!fmt::is_formattable<OutsideWords>::value);
static_assert(!fmt::is_formattable<Reason>::value);
static_assert(!std::is_convertible_v<OutsideWords, std::string> &&
              !std::is_convertible_v<Reason, std::string>);

TEST_CASE("outside words stay out of the sentence, however a reason is passed on") {
  const Error error("rule: " + Reason::quoting("HTTP 422", "no Ada") + "; again");
  CHECK(std::string(error.what()) == "rule: HTTP 422; again");
  CHECK(error.reveal() == "rule: HTTP 422: no Ada; again");
  CHECK(error.reason().pointing_to("x") == "rule: HTTP 422; again (`x` shows the rest)");
  CHECK(Reason("refused").pointing_to("x") == "refused");
  for (const Reason& reason : {error.reason(), Reason("refused"), Reason()})
    CHECK(Reason::from_saved(reason.saved()) == reason);
}

TEST_CASE("a text that a release has saved counts as outside words") {
  const Reason old = Reason::from_saved("HTTP 422: no Ada");
  CHECK(old.reveal() == "HTTP 422: no Ada");
  CHECK(old.sentence.find("Ada") == std::string::npos);
  CHECK(Reason::from_saved(old.saved()) == old);
}

TEST_CASE("a reason is saved without secrets") {
  hide("c2Vj/cmV0+Lw==");
  const Reason echo = Reason::quoting("HTTP 401", R"(c2Vj/cmV0+Lw== c2Vj\/cmV0+Lw== c2Vj%2FcmV0%2BLw%3D%3D)");
  CHECK(Reason::from_saved(echo.saved()).reveal() == "HTTP 401: [redacted] [redacted] [redacted]");
}

}  // namespace
}  // namespace rowcall
