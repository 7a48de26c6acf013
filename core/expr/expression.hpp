#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/event/json.hpp"
#include "core/expr/scope.hpp"
#include "core/expr/vars.hpp"

namespace rowcall {

// A parsed JSONata expression: immutable, cheap to copy and safe to share between threads.
// Parsing and evaluation throw Error, whose message gives the position.
class Expression {
 public:
  static Expression parse(std::string_view source, const Vars& vars = {});
  // The hole of a template whose {{ ends at `position`, which is moved past its }}.
  static Expression parse_hole(const std::shared_ptr<const std::string>& text, std::size_t& position,
                               const Vars& vars);

  // Nothing stands for JSONata's "no result", and as the input for "no input".
  std::optional<Json> evaluate(const std::optional<Json>& input) const;
  std::optional<Json> evaluate(Scope& scope) const;
  // As it reads in text. Nothing for NULL and for a missing value.
  std::optional<std::string> text(Scope& scope) const;
  // The result as a condition. Under `recheck` it is judged on Scope::rechecked().
  bool holds(Scope& scope) const;
  bool holds(const Json& input) const;

  // Whether this is just $TriggerData, which can be passed on as Scope::trigger_data_text().
  bool is_trigger_data() const;
  // Whether it reads this variable, named without its $, and does not bind it itself.
  bool uses_variable(std::string_view name) const;

  const std::string& source() const;
  // The names looked up at the top level, including `data`, `config` and `trigger`; for `check`.
  // The uses of $Related are among them, as related_name_in() reads them.
  std::vector<std::string> bare_names() const;
  // The columns that it reads, bare or through a variable such as $Event.
  std::vector<std::string> column_names() const;
  // Those that it can do without, as in `$exists(total)` or `total ?? 0`.
  std::vector<std::string> guarded_column_names() const;

 private:
  struct Parsed;
  std::shared_ptr<const Parsed> parsed_;
};

// If this bare name is a use of $Related, the query that it names; empty for $Related as a whole.
std::optional<std::string> related_name_in(const std::string& bare_name);

// The bare names of all of them, each once.
std::vector<std::string> bare_names_of(const std::vector<Expression>& expressions);

}  // namespace rowcall
