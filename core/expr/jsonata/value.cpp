#include "core/expr/jsonata/value.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/error.hpp"

namespace rowcall::jsonata {

struct Value::Built {
  Kind kind;
  std::vector<Value> values;
  std::vector<std::string> keys;
  int depth;  // Bounded, because destroying a value recurses.
};

std::string_view describe(Kind kind) {
  constexpr std::array names{"null",     "a boolean", "a number",   "a string",
                             "an array", "an object", "a function", "nothing"};
  return names.at(static_cast<std::size_t>(kind));
}

Value::Value(Scope& scope, Scope::Part part) : value_(View{&scope, part}) {
  if (!scope.is_object(part)) value_ = scope.json(part);
}

Value Value::range(std::int64_t first, std::size_t count) {
  Value result;
  result.value_ = Range{first, count};
  return result;
}

Value Value::built(Kind kind, std::vector<Value> values, std::vector<std::string> keys) {
  int depth = 1;
  for (const Value& value : values) {
    if (const Built* inner = value.as_built()) depth = std::max(depth, inner->depth + 1);
  }
  if (depth > Json::max_depth)
    throw Error(fmt::format("a value is nested deeper than {} levels", Json::max_depth));
  Value result;
  result.value_ = std::make_shared<const Built>(Built{kind, std::move(values), std::move(keys), depth});
  return result;
}

const Value::Built* Value::as_built() const {
  const auto* pointer = std::get_if<std::shared_ptr<const Built>>(&value_);
  return pointer != nullptr ? pointer->get() : nullptr;
}

Kind Value::kind() const {
  if (const auto* plain = std::get_if<Json>(&value_)) return static_cast<Kind>(plain->type());
  if (const Built* own = as_built()) return own->kind;
  if (std::holds_alternative<View>(value_)) return Kind::object;
  if (std::holds_alternative<Range>(value_)) return Kind::array;
  return exists() ? Kind::function : Kind::nothing;
}

const Json* Value::json() const {
  if (const auto* view = std::get_if<View>(&value_)) return &view->scope->json(view->part);
  return std::get_if<Json>(&value_);
}

std::size_t Value::size() const {
  if (const Built* own = as_built()) return own->values.size();
  if (const auto* integers = std::get_if<Range>(&value_)) return integers->count;
  return is(Kind::array) ? json()->items().size() : json()->members().size();
}

Value Value::at(std::size_t index) const {
  if (const Built* own = as_built()) return own->values[index];
  if (const auto* integers = std::get_if<Range>(&value_)) {
    return Json(integers->first + static_cast<std::int64_t>(index));
  }
  return is(Kind::array) ? json()->items()[index] : json()->members()[index].second;
}

const std::string& Value::key(std::size_t index) const {
  const Built* own = as_built();
  return own != nullptr ? own->keys[index] : json()->members()[index].first;
}

Value Value::member(std::string_view name) const {
  if (const auto* view = std::get_if<View>(&value_)) {
    using Part = Scope::Part;
    Scope& scope = *view->scope;
    Part part = view->part;
    if (part == Part::root) {
      if (const auto reserved = reserved_name(name)) return {scope, *reserved};
      part = scope.columns_part();
    } else if (part == Part::event) {
      if (name == "id") return Json(scope.event().id.text());
      if (name == "event") return Json(std::string(name_of(scope.event().kind)));
      if (name == "config") return {scope, Part::config};
      if (name == "data") return {scope, Part::data};
    } else if (part == Part::data) {
      if (name == "newData") return {scope, scope.new_data_part()};
      if (name == "oldData") return {scope, scope.old_data_part()};
    }
    auto found = scope.member(part, name);
    return found ? Value(std::move(*found)) : Value();
  }
  if (const Built* own = as_built()) {
    const auto found = std::find(own->keys.begin(), own->keys.end(), name);
    return found != own->keys.end() ? own->values[found - own->keys.begin()] : Value();
  }
  const Json* found = json() != nullptr ? json()->find(name) : nullptr;
  return found != nullptr ? Value(*found) : Value();
}

void ArrayBuilder::push(Value item) {
  budget_.step();
  // Twice, since a vector holds up to that much.
  budget_.spend(2 * sizeof(Value));
  items_.push_back(std::move(item));
}

void ArrayBuilder::append(const Value& value) {
  if (value.exists()) value.each([&](const Value& item) { push(item); });
}

Value ArrayBuilder::array() {
  return Value::built(Kind::array, std::move(items_), {});
}

Value ArrayBuilder::sequence() {
  Value result = array();
  result.marks.sequence = true;
  return result;
}

void ObjectBuilder::set(const std::string& key, Value value) {
  if (!value.exists()) return;
  budget_.step();
  budget_.spend(2 * (sizeof(Value) + sizeof(std::string) + key.size()));
  const auto [place, added] = places_.try_emplace(key, values_.size());
  if (added) {
    keys_.push_back(key);
    values_.emplace_back();
  }
  values_[place->second] = std::move(value);
}

Value ObjectBuilder::object() {
  return Value::built(Kind::object, std::move(values_), std::move(keys_));
}

Value make_string(std::string text, Budget& budget) {
  budget.spend(text.size() + sizeof(std::string));
  return Json(std::move(text));
}

Value sequence_of(Value item, Budget& budget) {
  ArrayBuilder items(budget);
  items.push(std::move(item));
  return items.sequence();
}

Value lookup(const Value& input, std::string_view name, Budget& budget) {
  if (!input.is(Kind::array)) return input.member(name);
  const Budget::Level level(budget);
  ArrayBuilder found(budget);
  input.each([&](const Value& item) {
    budget.step();
    found.append(lookup(item, name, budget));
  });
  return found.sequence();
}

bool is_true(const Value& value, Budget& budget) {
  switch (value.kind()) {
    case Kind::boolean:
      return value.scalar().as_bool();
    case Kind::number:
      return value.scalar() != Json(0);
    case Kind::string:
      return !value.string().empty();
    case Kind::object:
      return value.size() > 0;
    case Kind::array:
      for (std::size_t index = 0; index < value.size(); ++index) {
        const Budget::Level level(budget);
        if (is_true(value.at(index), budget)) return true;
      }
      return false;
    default:
      return false;
  }
}

bool equal(const Value& left, const Value& right, Budget& budget) {
  const Budget::Level level(budget);
  const Kind kind = left.kind();
  if (kind != right.kind()) return false;
  if (left.json() != nullptr && right.json() != nullptr) return *left.json() == *right.json();
  if (kind == Kind::nothing) return true;
  if (kind == Kind::function) return &left.function() == &right.function();
  if (left.size() != right.size()) return false;
  for (std::size_t index = 0; index < left.size(); ++index) {
    const bool same_place = kind == Kind::array || left.key(index) == right.key(index);
    if (!equal(left.at(index), same_place ? right.at(index) : right.member(left.key(index)), budget))
      return false;
  }
  return true;
}

int compare(const Value& left, const Value& right) {
  if (left.is(Kind::number) && right.is(Kind::number)) return compare_numbers(left.scalar(), right.scalar());
  if (left.is(Kind::string) && right.is(Kind::string)) return left.string().compare(right.string());
  throw Error(fmt::format("cannot compare {} with {}", describe(left.kind()), describe(right.kind())),
              "only two numbers or two strings have an order; rule out NULL first, as in: total != null and "
              "total > 5");
}

bool is_array_of(const Value& value, Kind kind) {
  if (!value.is(Kind::array)) return false;
  for (std::size_t index = 0, count = value.size(); index < count; ++index) {
    if (!value.at(index).is(kind)) return false;
  }
  return true;
}

}  // namespace rowcall::jsonata
