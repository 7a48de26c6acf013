#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "core/event/json.hpp"
#include "core/expr/jsonata/budget.hpp"
#include "core/expr/scope.hpp"

namespace rowcall::jsonata {

struct Function;

// The first six are those of Json::Type.
enum class Kind : std::uint8_t { null, boolean, number, string, array, object, function, nothing };

// "a string", "an array", "nothing"...
std::string_view describe(Kind kind);

// What an expression computes with: JSON, functions, and "nothing". Cheap to copy.
// It may point into its Evaluator and its Scope, so only Json leaves an evaluation.
class Value {
 public:
  // How JSONata treats an array.
  struct Marks {
    bool sequence = false;        // Gathered by a path: none is nothing, and one stands for itself...
    bool keep_singleton = false;  // ...unless [] asked for an array.
    bool constructed = false;     // Written as [...] in a path, which does not flatten it.
    bool wraps_input = false;     // Holds the input, which is an array but counts as one item.
  };

  Value() = default;
  Value(Json json) : value_(std::move(json)) {}
  explicit Value(const Function* function) : value_(function) {}
  // A part of the event, which is only built if it is needed as a whole.
  Value(Scope& scope, Scope::Part part);
  // Consecutive integers, which take no memory.
  static Value range(std::int64_t first, std::size_t count);

  Kind kind() const;
  bool is(Kind wanted) const { return kind() == wanted; }
  bool exists() const { return value_.index() != 0; }

  // Null for nothing, for functions, and for arrays and objects that the expression built.
  const Json* json() const;
  // Each of these needs a value of the right kind.
  const Json& scalar() const { return std::get<Json>(value_); }
  const std::string& string() const { return scalar().as_string(); }
  double real() const { return scalar().as_double(); }
  const Function& function() const { return *std::get<const Function*>(value_); }

  // The items of an array or the members of an object.
  std::size_t size() const;
  Value at(std::size_t index) const;
  const std::string& key(std::size_t index) const;
  // Nothing unless this is an object with that member.
  Value member(std::string_view name) const;

  // Calls `visit` for each item of an array, or once for any other value.
  template <typename Visit>
  void each(Visit&& visit) const {
    if (!is(Kind::array)) return static_cast<void>(visit(*this));
    for (std::size_t index = 0, count = size(); index < count; ++index) visit(at(index));
  }

  Marks marks;

 private:
  friend class ArrayBuilder;
  friend class ObjectBuilder;

  struct Built;
  struct Range {
    std::int64_t first;
    std::size_t count;
  };
  struct View {
    Scope* scope;
    Scope::Part part;
  };

  static Value built(Kind kind, std::vector<Value> values, std::vector<std::string> keys);
  const Built* as_built() const;

  std::variant<std::monostate, Json, std::shared_ptr<const Built>, Range, View, const Function*> value_;
};

class ArrayBuilder {
 public:
  explicit ArrayBuilder(Budget& budget) : budget_(budget) {}

  void push(Value item);
  // The items of an array, or any other value that exists.
  void append(const Value& value);

  // Each ends the builder's use.
  Value array();
  Value sequence();

 private:
  Budget& budget_;
  std::vector<Value> items_;
};

class ObjectBuilder {
 public:
  explicit ObjectBuilder(Budget& budget) : budget_(budget) {}

  // Replaces a member of that name. Nothing is left out.
  void set(const std::string& key, Value value);
  // Ends the builder's use.
  Value object();

 private:
  Budget& budget_;
  std::unordered_map<std::string, std::size_t> places_;
  std::vector<std::string> keys_;
  std::vector<Value> values_;
};

Value make_string(std::string text, Budget& budget);
// A sequence of this one item.
Value sequence_of(Value item, Budget& budget);
// The member of an object, or of every object in an array.
Value lookup(const Value& input, std::string_view name, Budget& budget);

bool is_true(const Value& value, Budget& budget);
bool equal(const Value& left, const Value& right, Budget& budget);
// Negative, zero or positive. Throws Error unless both are numbers or both are strings.
int compare(const Value& left, const Value& right);
bool is_array_of(const Value& value, Kind kind);

// $string
std::string to_text(const Value& value, Budget& budget, bool indented = false);
// A result. Functions inside it are left out.
std::optional<Json> to_json(const Value& value, Budget& budget);

}  // namespace rowcall::jsonata
