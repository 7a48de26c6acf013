#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/event/json.hpp"
#include "core/expr/expression.hpp"
#include "core/expr/scope.hpp"

namespace rowcall {

enum class BodyFormat { json, form, text, ndjson };

// A sink's `body`. Immutable and safe to share.
class Body {
 public:
  using Writer = std::function<std::string(Scope&)>;
  // It is given an empty string, which may have room already.
  using Filler = std::function<void(Scope&, std::string&)>;

  // "{{ $TriggerData }}" as JSON, which passes the row on unparsed.
  Body() : Body("{{ $TriggerData }}", BodyFormat::json) {}
  // `shape` is a template string, or an object or array whose strings are templates.
  // Throws Error for a bad template, and for a JSON body that cannot be valid.
  Body(const Json& shape, BodyFormat format, const Vars& vars = {});
  // One that has no template. An empty `content_type` leaves it to the format.
  Body(Writer writer, BodyFormat format, std::string_view content_type);

  // A JSON body is always valid and on one line. NDJSON is a whole line for that value, or for each of its
  // items if it is an array. Throws Error.
  std::string render(Scope& scope) const;
  // The same in place of `text`, whose memory it uses.
  void render(Scope& scope, std::string& text) const;
  // The value of a JSON or NDJSON body, and the text of any other. Throws Error.
  Json value(Scope& scope) const;

  BodyFormat format() const { return format_; }
  std::string_view content_type() const;
  std::vector<Expression> holes() const;
  std::vector<std::string> bare_names() const { return bare_names_of(holes()); }

 private:
  Json shape_;
  BodyFormat format_;
  Vars vars_;
  Filler filler_;
  std::string_view content_type_;  // A literal.
};

}  // namespace rowcall
