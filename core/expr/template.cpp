#include "core/expr/template.hpp"

#include <fmt/core.h>

#include "core/error.hpp"
#include "core/percent.hpp"

namespace rowcall {
namespace {

// Nothing for NULL and for a missing value.
std::optional<std::string> text_of(const Expression& hole, Scope& scope) {
  if (hole.is_trigger_data() && scope.is_object(scope.trigger_data_part())) {
    return std::string(scope.trigger_data_text());
  }
  return hole.text(scope);
}

void append_html(std::string& out, std::string_view text) {
  for (const char c : text) {
    switch (c) {
      case '&':
        out += "&amp;";
        break;
      case '<':
        out += "&lt;";
        break;
      case '>':
        out += "&gt;";
        break;
      case '"':
        out += "&quot;";
        break;
      case '\'':
        out += "&#39;";
        break;
      default:
        out += c;
    }
  }
}

void append_escaped(std::string& out, std::string_view text, Escaping escaping) {
  switch (escaping) {
    case Escaping::url:
    case Escaping::form:
      return append_percent_encoded(out, text);
    case Escaping::html:
      return append_html(out, text);
    case Escaping::header:
      for (const char c : text) out += static_cast<unsigned char>(c) < ' ' || c == '\x7F' ? ' ' : c;
      return;
    default:
      out += text;
  }
}

// The segment of the URL's path in which `place` lies; nothing if it lies past the path.
std::optional<std::string_view> segment_at(std::string_view url, std::size_t place) {
  const std::string_view path = url.substr(0, url.find_first_of("?#"));
  if (place > path.size()) return std::nullopt;
  const std::size_t start = path.substr(0, place).rfind('/') + 1;
  return path.substr(start, path.find('/', place) - start);
}

// In "{{{", the hole may start with an object, or follow a brace of the text. The first is tried first.
Expression next_hole(const std::shared_ptr<const std::string>& text, std::size_t& position,
                     std::string& literal, const Vars& vars) {
  try {
    return Expression::parse_hole(text, position, vars);
  } catch (const Error& first_error) {
    if ((*text)[position] != '{') throw;
    literal += '{';
    try {
      return Expression::parse_hole(text, ++position, vars);
    } catch (const Error&) {
      throw first_error;
    }
  }
}

}  // namespace

Template Template::parse(std::string_view source, const Vars& vars) {
  const auto text = std::make_shared<const std::string>(source);
  Template result;
  for (std::size_t position = 0;; result.literals_.emplace_back()) {
    const std::size_t opening = source.find("{{", position);
    result.literals_.back() = source.substr(position, opening - position);
    if (opening == std::string_view::npos) return result;
    position = opening + 2;
    result.holes_.push_back(next_hole(text, position, result.literals_.back(), vars));
  }
}

std::string Template::render(Scope& scope, Escaping escaping) const {
  std::string out = literals_[0];
  std::vector<std::size_t> starts;
  for (std::size_t index = 0; index < holes_.size(); ++index) {
    const auto text = text_of(holes_[index], scope);
    const bool lacking =
        escaping == Escaping::name ? !text || text->empty() : escaping == Escaping::url && !text;
    if (lacking) {
      throw Error(
          fmt::format("{{{{ {} }}}} is {}", holes_[index].source(), text ? "empty" : "NULL or missing"),
          "give it a default, as in {{ region ?: 'none' }}");
    }
    if (escaping == Escaping::url) starts.push_back(out.size());
    if (text) append_escaped(out, *text, escaping);
    out += literals_[index + 1];
  }
  for (std::size_t index = 0; index < starts.size(); ++index) {
    const auto segment = segment_at(out, starts[index]);
    if (segment && segment->empty()) {
      throw Error(
          fmt::format("{{{{ {} }}}} leaves a segment of the URL's path empty", holes_[index].source()),
          "give it a default, as in {{ region ?: 'none' }}");
    }
    // Encoding the dots would not help: servers and clients take %2E for a dot.
    if (segment == "." || segment == "..") {
      throw Error(
          fmt::format(R"({{{{ {} }}}} makes a "." or ".." in the URL's path)", holes_[index].source()));
    }
  }
  return out;
}

std::optional<Json> Template::value(Scope& scope) const {
  return is_lone_hole() ? holes_[0].evaluate(scope) : Json(render(scope, Escaping::none));
}

std::vector<std::string> Template::bare_names() const {
  return bare_names_of(holes_);
}

}  // namespace rowcall
