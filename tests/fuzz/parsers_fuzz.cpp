// A libFuzzer target, built by scripts/fuzz. Each input is tried as an expression, a template, a body, JSON
// and a connection string. Any exception but Error is a finding, as is JSON output that does not read back.

#include <cstdint>
#include <cstdlib>

#include "core/error.hpp"
#include "core/expr/body.hpp"
#include "core/expr/template.hpp"
#include "core/pg/database.hpp"

namespace rowcall {
namespace {

template <typename Action>
void attempt(Action action) {
  try {
    action();
  } catch (const Error&) {
    // Refusing the input is a right answer.
  }
}

void require_json_line(const std::string& text) {
  try {
    Json::parse(text);
  } catch (const Error& error) {
    // A result may wrap its input, and so be deeper than any input may be.
    if (!std::string_view(error.what()).starts_with("JSON is nested")) std::abort();
  }
  if (text.find('\n') != std::string::npos) std::abort();
}

void try_everywhere(const std::string& text) {
  static const Event event{
      .kind = EventKind::update,
      .origin = std::make_shared<Origin>(Origin{"orders", {"id"}, "id"}),
      .row =
          R"({"id":9007199254740993,"s":"é\"\n/..","n":null,"x":1e400,"a":[{"b":1.5,"c":[[1],2]},{"b":"x"}]})",
      .old_row = R"({"id":1,"s":"","n":true,"x":-0.0,"a":[]})"};
  Scope scope(event, "job");
  attempt([&] {
    const Expression expression = Expression::parse(text);
    expression.bare_names();
    if (const auto result = expression.evaluate(scope)) require_json_line(result->dump());
    expression.evaluate(*scope.trigger_data().find("a"));
  });
  attempt([&] { Template::parse(text).render(scope, Escaping::url); });
  attempt([&] { require_json_line(Body(text, BodyFormat::json).render(scope)); });
  attempt([&] {
    const Json shape = Json::parse(text);
    require_json_line(shape.dump());
    require_json_line(Body(shape, BodyFormat::json).render(scope));
    Body(shape, BodyFormat::form).render(scope);
  });
  attempt([&] { pg::ConnectionString::parse(text); });
}

}  // namespace
}  // namespace rowcall

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  rowcall::try_everywhere(std::string(data, data + size));
  return 0;
}
