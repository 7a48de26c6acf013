#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/event/json.hpp"
#include "core/expr/scope.hpp"

namespace rowcall {

enum class BodyFormat { json, form, text };

// A sink's `body`. Immutable and safe to share.
class Body {
 public:
  using Writer = std::function<std::string(Scope&)>;

  // "{{ $TriggerData }}" as JSON, which passes the row on unparsed.
  Body() : Body("{{ $TriggerData }}", BodyFormat::json) {}
  // `shape` is a template string, or an object or array whose strings are templates.
  // Throws Error for a bad template, and for a JSON body that cannot be valid.
  Body(const Json& shape, BodyFormat format);

  // A JSON body is always valid and on one line. Throws Error.
  std::string render(Scope& scope) const { return writer_(scope); }

  BodyFormat format() const { return format_; }
  std::string_view content_type() const;
  std::vector<std::string> bare_names() const;

 private:
  Json shape_;
  BodyFormat format_;
  Writer writer_;
};

}  // namespace rowcall
