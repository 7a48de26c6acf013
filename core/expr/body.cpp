#include "core/expr/body.hpp"

#include "core/error.hpp"
#include "core/event/json_text.hpp"
#include "core/expr/template.hpp"
#include "core/percent.hpp"

namespace rowcall {
namespace {

// JSON with holes, on one line. Whatever the values are, the result is valid.
class JsonTemplate {
 public:
  // JSON written as text.
  static JsonTemplate from_text(const Template& text) {
    check_text(text);
    JsonTemplate result;
    bool in_string = false;
    for (std::size_t index = 0; index < text.literals().size(); ++index) {
      const std::string literal = compact(text.literals()[index], in_string);
      // A hole that stands for a key needs quotes of its own.
      if (index > 0 && result.holes_.back().as_value && literal.starts_with(':')) {
        result.holes_.back().as_value = false;
        result.holes_.back().before += '"';
        result.tail_ += '"';
      }
      result.tail_ += literal;
      if (index < text.holes().size()) result.add_hole(text.holes()[index], !in_string);
    }
    return result;
  }

  // A value whose strings are templates.
  static JsonTemplate from_shape(const Json& shape, const Vars& vars) {
    JsonTemplate result;
    result.add_shape(shape, vars);
    return result;
  }

  void operator()(Scope& scope, std::string& out) const {
    for (const Hole& hole : holes_) {
      if (!hole.before.empty()) out += hole.before;
      if (hole.as_value && hole.expression.is_trigger_data()) {
        out += scope.trigger_data_text();
      } else if (hole.as_value && hole.expression.source() == "$Event") {
        scope.append_event(out);
      } else if (const Json value = hole.expression.evaluate(scope).value_or(Json()); hole.as_value) {
        value.dump_to(out);
      } else {
        append_json_escaped(out, value.text());
      }
    }
    if (!tail_.empty()) out += tail_;
  }

 private:
  struct Hole {
    std::string before;
    Expression expression;
    bool as_value;  // Otherwise it stands inside a string.
  };

  // Drops the white space outside strings. `in_string` carries over from one literal to the next.
  static std::string compact(std::string_view literal, bool& in_string) {
    std::string out;
    bool escaped = false;
    for (const char c : literal) {
      if (in_string || (c != ' ' && c != '\t' && c != '\r' && c != '\n')) out += c;
      if (c == '"' && !escaped) in_string = !in_string;
      escaped = in_string && c == '\\' && !escaped;
    }
    return out;
  }

  // Tries the text with a stand-in for each hole. No escape ends in x, so none can reach into a value.
  static void check_text(const Template& text) {
    std::string sample;
    bool in_string = false;
    for (const std::string& literal : text.literals()) {
      if (&literal != text.literals().data()) sample += in_string ? "x" : "\"x\"";
      compact(literal, in_string);
      sample += literal;
    }
    try {
      Json::parse(sample);
    } catch (const Error& error) {
      throw Error("the body is " + error.reason(),
                  R"(write it as a table, such as { text = "Order {{ id }}" })");
    }
  }

  void add_hole(const Expression& expression, bool as_value) {
    holes_.push_back({std::exchange(tail_, {}), expression, as_value});
  }

  void add_string(const Template& text) {
    tail_ += '"';
    for (std::size_t index = 0; index < text.literals().size(); ++index) {
      append_json_escaped(tail_, text.literals()[index]);
      if (index < text.holes().size()) add_hole(text.holes()[index], false);
    }
    tail_ += '"';
  }

  void add_shape(const Json& shape, const Vars& vars) {
    if (shape.type() == Json::Type::string) {
      const Template text = Template::parse(shape.as_string(), vars);
      text.is_lone_hole() ? add_hole(text.holes()[0], true) : add_string(text);
    } else if (shape.type() == Json::Type::array) {
      tail_ += '[';
      for (const Json& item : shape.items()) {
        if (&item != shape.items().data()) tail_ += ',';
        add_shape(item, vars);
      }
      tail_ += ']';
    } else if (shape.type() == Json::Type::object) {
      tail_ += '{';
      for (const Json::Member& member : shape.members()) {
        if (&member != shape.members().data()) tail_ += ',';
        add_string(Template::parse(member.first, vars));
        tail_ += ':';
        add_shape(member.second, vars);
      }
      tail_ += '}';
    } else {
      shape.dump_to(tail_);
    }
  }

  std::vector<Hole> holes_;
  std::string tail_;
};

void add_field(std::string& form, std::string_view name, std::string_view value) {
  if (!form.empty()) form += '&';
  append_percent_encoded(form, name);
  form += '=';
  append_percent_encoded(form, value);
}

// A form written as text. A lone hole, such as the default body, gives a field for each member of its value.
std::string render_form(const Template& text, Scope& scope) {
  if (!text.is_lone_hole()) return text.render(scope, Escaping::form);
  const Json fields = text.value(scope).value_or(Json());
  std::string form;
  if (fields.type() == Json::Type::object) {
    for (const auto& [name, value] : fields.members()) add_field(form, name, value.text());
  } else {
    append_percent_encoded(form, fields.text());
  }
  return form;
}

void gather_holes(const Json& shape, const Vars& vars, std::vector<Expression>& holes) {
  if (shape.type() == Json::Type::string) {
    const Template text = Template::parse(shape.as_string(), vars);
    holes.insert(holes.end(), text.holes().begin(), text.holes().end());
  } else if (shape.type() == Json::Type::array) {
    for (const Json& item : shape.items()) gather_holes(item, vars, holes);
  } else if (shape.type() == Json::Type::object) {
    for (const auto& [key, value] : shape.members()) {
      gather_holes(key, vars, holes);
      gather_holes(value, vars, holes);
    }
  }
}

bool is_json(BodyFormat format) {
  return format == BodyFormat::json || format == BodyFormat::ndjson;
}

Body::Filler filler_for(const Json& shape, BodyFormat format, const Vars& vars);

std::string filled_by(const Body::Filler& filler, Scope& scope) {
  std::string text;
  filler(scope, text);
  return text;
}

// A form written as a table. An array repeats its name, and a nested table is sent as JSON.
Body::Filler form_filler(const Json& shape, const Vars& vars) {
  if (shape.type() != Json::Type::object) throw Error("a form body must be a table or a string");
  std::vector<std::pair<Template, Body::Filler>> fields;
  for (const auto& [key, values] : shape.members()) {
    const Template name = Template::parse(key, vars);
    for (const Json& value : values.type() == Json::Type::array ? values.items() : Json::Array{values})
      fields.emplace_back(name, filler_for(value, BodyFormat::text, vars));
  }
  return [fields](Scope& scope, std::string& form) {
    for (const auto& [name, value] : fields)
      add_field(form, name.render(scope, Escaping::none), filled_by(value, scope));
  };
}

Body::Filler filler_for(const Json& shape, BodyFormat format, const Vars& vars) {
  if (shape.type() != Json::Type::string)
    return format == BodyFormat::form ? form_filler(shape, vars) : JsonTemplate::from_shape(shape, vars);
  const Template text = Template::parse(shape.as_string(), vars);
  if (is_json(format)) return JsonTemplate::from_text(text);
  return [text, format](Scope& scope, std::string& out) {
    out = format == BodyFormat::form ? render_form(text, scope) : text.render(scope, Escaping::none);
  };
}

}  // namespace

Body::Body(const Json& shape, BodyFormat format, const Vars& vars)
    : shape_(shape), format_(format), vars_(vars), filler_(filler_for(shape, format, vars)) {}

Body::Body(Writer writer, BodyFormat format, std::string_view content_type)
    : format_(format),
      filler_([write = std::move(writer)](Scope& scope, std::string& out) { out = write(scope); }),
      content_type_(content_type) {}

std::string Body::render(Scope& scope) const {
  std::string text;
  render(scope, text);
  return text;
}

void Body::render(Scope& scope, std::string& text) const {
  text.clear();
  filler_(scope, text);
  if (format_ != BodyFormat::ndjson) return;
  if (!text.starts_with('[')) return text.push_back('\n');
  const Json array = Json::parse(text);
  text.clear();
  for (const Json& item : array.items()) {
    item.dump_to(text);
    text += '\n';
  }
}

Json Body::value(Scope& scope) const {
  std::string text = filled_by(filler_, scope);
  return is_json(format_) ? Json::parse(text) : Json(std::move(text));
}

std::string_view Body::content_type() const {
  if (!content_type_.empty()) return content_type_;
  if (format() == BodyFormat::ndjson) return "application/x-ndjson";
  if (format() == BodyFormat::json) return "application/json";
  return format() == BodyFormat::form ? "application/x-www-form-urlencoded" : "text/plain; charset=utf-8";
}

std::vector<Expression> Body::holes() const {
  std::vector<Expression> holes;
  gather_holes(shape_, vars_, holes);
  return holes;
}

}  // namespace rowcall
