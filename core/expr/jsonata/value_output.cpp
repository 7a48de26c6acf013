#include "core/error.hpp"
#include "core/expr/jsonata/arithmetic.hpp"
#include "core/expr/jsonata/value.hpp"

namespace rowcall::jsonata {
namespace {

// Writes JSON as $string does.
class TextWriter {
 public:
  TextWriter(Budget& budget, bool indented) : budget_(budget), indented_(indented) {}

  std::string text(const Value& value) && {
    write(value, 0);
    return std::move(out_);
  }

 private:
  void put(std::string_view text) {
    budget_.spend(text.size());
    out_ += text;
  }

  void new_line(std::size_t depth) {
    if (indented_) put('\n' + std::string(2 * depth, ' '));
  }

  void write(const Value& value, std::size_t depth) {
    const Budget::Level level(budget_);
    const Kind kind = value.kind();
    if (kind == Kind::nothing) return put("null");
    if (kind == Kind::function) return put("\"\"");
    if (kind == Kind::number) return put(number_text(value.scalar()));
    if (kind != Kind::array && kind != Kind::object) return put(value.scalar().dump());
    put(kind == Kind::array ? "[" : "{");
    for (std::size_t index = 0; index < value.size(); ++index) {
      if (index > 0) put(",");
      new_line(depth + 1);
      if (kind == Kind::object) put(Json(value.key(index)).dump() + (indented_ ? ": " : ":"));
      write(value.at(index), depth + 1);
    }
    if (value.size() > 0) new_line(depth);
    put(kind == Kind::array ? "]" : "}");
  }

  Budget& budget_;
  bool indented_;
  std::string out_;
};

// About the length of its text. A value that is shared counts each time, since it is written each time.
std::size_t weight(const Json& json) {
  std::size_t total = 4;
  if (json.type() == Json::Type::string) {
    total += json.as_string().size();
  } else if (json.type() == Json::Type::number) {
    if (!json.is_double() && !json.as_int()) total += json.dump().size();
  } else if (json.type() == Json::Type::array) {
    for (const Json& item : json.items()) total += weight(item);
  } else if (json.type() == Json::Type::object) {
    for (const auto& [key, value] : json.members()) total += key.size() + weight(value);
  }
  return total;
}

Json convert(const Value& value, Budget& budget) {
  const Budget::Level level(budget);
  if (const Json* json = value.json()) {
    budget.spend(weight(*json));
    return *json;
  }
  if (value.is(Kind::array)) {
    budget.spend(value.size() * sizeof(Json));
    Json::Array items;
    items.reserve(value.size());
    value.each([&](const Value& item) { items.push_back(convert(item, budget)); });
    return items;
  }
  if (!value.is(Kind::object)) return {};
  Json::Object members;
  for (std::size_t index = 0; index < value.size(); ++index) {
    const Value member = value.at(index);
    budget.spend(sizeof(Json::Member) + value.key(index).size());
    if (!member.is(Kind::function)) members.emplace_back(value.key(index), convert(member, budget));
  }
  return members;
}

}  // namespace

std::string to_text(const Value& value, Budget& budget, bool indented) {
  if (value.is(Kind::string)) return value.string();
  if (value.is(Kind::function) || !value.exists()) return {};
  return TextWriter(budget, indented).text(value.marks.wraps_input ? value.at(0) : value);
}

std::optional<Json> to_json(const Value& value, Budget& budget) {
  if (!value.exists()) return std::nullopt;
  if (value.is(Kind::function)) throw Error("the result is a function, not a value", "call it, as in $now()");
  if (const Json* json = value.json()) return *json;
  return convert(value, budget);
}

}  // namespace rowcall::jsonata
