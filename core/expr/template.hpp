#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/event/json.hpp"
#include "core/expr/expression.hpp"
#include "core/expr/scope.hpp"

namespace rowcall {

// How values are written into text, so that they stay data.
enum class Escaping {
  none,    // Plain text. NULL and missing values are empty.
  name,    // Plain text, where a NULL, missing or empty value is an error: streams, topics, subjects.
  url,     // Percent-encoded. A NULL or missing value, or one that makes a "." or ".." segment, is an error.
  form,    // Percent-encoded.
  html,    // Safe between tags and in quoted attributes.
  header,  // Never able to start a new line.
};

// Text with {{ }} holes. Immutable and safe to share. Parsing and rendering throw Error.
class Template {
 public:
  static Template parse(std::string_view source, const Vars& vars = {});

  std::string render(Scope& scope, Escaping escaping) const;
  // A lone {{ }} keeps its value's type; anything else is a string.
  std::optional<Json> value(Scope& scope) const;

  // For callers that pass values by other means, such as SQL parameters.
  // There is one more literal than holes: literal 0, hole 0, literal 1...
  const std::vector<std::string>& literals() const { return literals_; }
  const std::vector<Expression>& holes() const { return holes_; }

  bool is_lone_hole() const { return holes_.size() == 1 && literals_[0].empty() && literals_[1].empty(); }
  // Those of every hole.
  std::vector<std::string> bare_names() const;

 private:
  std::vector<std::string> literals_{std::string()};
  std::vector<Expression> holes_;
};

}  // namespace rowcall
