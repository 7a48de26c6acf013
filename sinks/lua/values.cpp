#include "sinks/lua/values.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <new>

#include "core/error.hpp"
#include "core/event/json_text.hpp"
#include "sinks/lua/lua_api.hpp"

namespace rowcall::lua {
namespace {

constexpr const char* exact_type = "exact number";
constexpr const char* array_type =
    "table";  // Marks the tables made from arrays, so that [] does not become {}.
constexpr int deepest = 100;
constexpr std::size_t most_bytes = std::size_t{64} << 20;
constexpr std::size_t bytes_per_value = 64;
constexpr char number_key = '#';
constexpr std::string_view saved_infinity = "1e999999";  // Beyond any numeric of PostgreSQL.

bool fits_a_double(const Json& number) {
  const auto digits = number.dump();
  if (digits.size() <= std::numeric_limits<double>::digits10 &&
      digits.find_first_of("eE") == std::string::npos) {
    return true;
  }
  const double nearest = number.as_double();
  return std::isfinite(nearest) && Json::number(Json(nearest).dump()) == number;
}

void push_number(lua_State* lua, const Json& number) {
  if (const auto integer = number.as_int()) {
    lua_pushinteger(lua, *integer);
  } else if (fits_a_double(number)) {
    lua_pushnumber(lua, number.as_double());
  } else {
    new (lua_newuserdatauv(lua, sizeof(Json), 0)) Json(number);
    luaL_setmetatable(lua, exact_type);
  }
}

// The floats that push_number() would give another type.
bool is_saved_float(const Json& number) {
  if (std::isinf(number.as_double())) return number.dump().ends_with(saved_infinity);
  return number.as_int() && number.dump().ends_with(".0");
}

void push_key(lua_State* lua, std::string_view key, Keys keys) {
  if (keys == Keys::saved && key.starts_with(number_key)) {
    key.remove_prefix(1);
    if (!key.starts_with(number_key)) return lua_pushinteger(lua, std::stoll(std::string(key)));
  }
  lua_pushlstring(lua, key.data(), key.size());
}

Json number_at(lua_State* lua, int index) {
  if (const Json* exact = exact_number(lua, index)) return *exact;
  if (lua_isinteger(lua, index) != 0) return std::int64_t{lua_tointeger(lua, index)};
  luaL_checktype(lua, index, LUA_TNUMBER);
  return lua_tonumber(lua, index);
}

template <typename Order>
int compare(lua_State* lua) {
  const Json left = number_at(lua, 1);
  const Json right = number_at(lua, 2);
  const bool ordered = !std::isnan(left.as_double()) && !std::isnan(right.as_double());
  lua_pushboolean(lua, ordered && Order()(compare_numbers(left, right), 0));
  return 1;
}

template <int operation>
int calculate(lua_State* lua) {
  for (const int index : {1, 2}) lua_pushnumber(lua, number_at(lua, index).as_double());
  lua_arith(lua, operation);
  return 1;
}

int spell(lua_State* lua) {
  lua_pushstring(lua, number_at(lua, 1).dump().c_str());
  return 1;
}

int concatenate(lua_State* lua) {
  for (const int index : {1, 2}) {
    if (exact_number(lua, index) == nullptr) luaL_checkstring(lua, index);
    luaL_tolstring(lua, index, nullptr);
  }
  lua_concat(lua, 2);
  return 1;
}

int release(lua_State* lua) {
  static_cast<Json*>(lua_touserdata(lua, 1))->~Json();
  return 0;
}

// Turns a Lua value into JSON. Depth and size are bounded, so a cycle or a much-shared table ends in an
// Error.
class ValueReader {
 public:
  ValueReader(lua_State* lua, Keys keys) : lua_(lua), keys_(keys) {}

  Json read(int index, int depth) {
    spend(bytes_per_value);
    switch (lua_type(lua_, index)) {
      case LUA_TNIL:
      case LUA_TLIGHTUSERDATA:
        return {};
      case LUA_TBOOLEAN:
        return lua_toboolean(lua_, index) != 0;
      case LUA_TSTRING:
        return text(index);
      case LUA_TTABLE:
        return table(lua_absindex(lua_, index), depth + 1);
      case LUA_TNUMBER:
      case LUA_TUSERDATA:
        return number(index);
      default:
        throw Error(fmt::format("a {} cannot be saved", luaL_typename(lua_, index)));
    }
  }

 private:
  // A table that appears many times is small in Lua, and large once written out.
  void spend(std::size_t bytes) {
    if ((spent_ += bytes) > most_bytes) throw Error("there is more than 64 MiB of data");
  }

  std::string text(int index) {
    std::size_t size = 0;
    const char* data = lua_tolstring(lua_, index, &size);
    spend(size);
    if (keys_ == Keys::saved && !is_utf8({data, size}))
      throw Error("a string that is not UTF-8 cannot be saved");
    return {data, size};
  }

  Json number(int index) {
    if (lua_type(lua_, index) == LUA_TUSERDATA && exact_number(lua_, index) == nullptr) {
      throw Error("a userdata cannot be saved");
    }
    Json value = number_at(lua_, index);
    const double real = value.as_double();
    if (keys_ == Keys::saved && value.is_double() && value.as_int()) {
      return Json::number(fmt::format("{:.1f}", real));  // The fraction keeps it a float.
    }
    if (std::isfinite(real) || lua_type(lua_, index) == LUA_TUSERDATA) return value;
    if (keys_ == Keys::strings) return std::isnan(real) ? "NaN" : real > 0 ? "Infinity" : "-Infinity";
    if (std::isnan(real)) throw Error("NaN cannot be saved");
    return Json::number(fmt::format("{}{}", real > 0 ? "" : "-", saved_infinity));
  }

  std::string key(int index) {
    if (lua_isinteger(lua_, index) != 0) {
      const auto digits = std::to_string(lua_tointeger(lua_, index));
      return keys_ == Keys::saved ? number_key + digits : digits;
    }
    if (lua_type(lua_, index) != LUA_TSTRING)
      throw Error("a table's key is neither a string nor a whole number");
    auto name = text(index);
    return keys_ == Keys::saved && name.starts_with(number_key) ? number_key + name : name;
  }

  bool is_list(int index) {
    lua_Integer count = 0;
    lua_Integer highest = 0;
    for (lua_pushnil(lua_); lua_next(lua_, index) != 0; lua_pop(lua_, 1), ++count) {
      const lua_Integer place = lua_isinteger(lua_, -2) != 0 ? lua_tointeger(lua_, -2) : 0;
      if (place < 1) {
        lua_pop(lua_, 2);
        return false;
      }
      highest = std::max(highest, place);
    }
    if (count > 0) return highest == count;
    if (lua_getmetatable(lua_, index) == 0) return false;
    luaL_getmetatable(lua_, array_type);
    const bool marked = lua_rawequal(lua_, -1, -2) != 0;
    lua_pop(lua_, 2);
    return marked;
  }

  Json table(int index, int depth) {
    if (depth > deepest || lua_checkstack(lua_, 4) == 0) {
      throw Error(fmt::format("a table holds itself, or is nested deeper than {} levels", deepest));
    }
    if (is_list(index)) {
      Json::Array items;
      for (lua_Integer place = 1; lua_rawgeti(lua_, index, place) != LUA_TNIL; ++place, lua_pop(lua_, 1)) {
        items.push_back(read(-1, depth));
      }
      lua_pop(lua_, 1);
      return items;
    }
    Json::Object members;
    for (lua_pushnil(lua_); lua_next(lua_, index) != 0; lua_pop(lua_, 1)) {
      auto name = key(-2);
      members.emplace_back(std::move(name), read(-1, depth));
    }
    std::ranges::sort(members, {}, &Json::Member::first);  // Lua's own order differs from run to run.
    return members;
  }

  lua_State* lua_;
  Keys keys_;
  std::size_t spent_ = 0;
};

}  // namespace

void open_values(lua_State* lua) {
  static constexpr luaL_Reg methods[] = {{"__eq", compare<std::equal_to<>>},
                                         {"__lt", compare<std::less<>>},
                                         {"__le", compare<std::less_equal<>>},
                                         {"__add", calculate<LUA_OPADD>},
                                         {"__sub", calculate<LUA_OPSUB>},
                                         {"__mul", calculate<LUA_OPMUL>},
                                         {"__div", calculate<LUA_OPDIV>},
                                         {"__idiv", calculate<LUA_OPIDIV>},
                                         {"__mod", calculate<LUA_OPMOD>},
                                         {"__pow", calculate<LUA_OPPOW>},
                                         {"__unm", calculate<LUA_OPUNM>},
                                         {"__tostring", spell},
                                         {"__concat", concatenate},
                                         {"__gc", release},
                                         {nullptr, nullptr}};
  luaL_newmetatable(lua, exact_type);
  luaL_setfuncs(lua, methods, 0);
  luaL_newmetatable(lua, array_type);
  lua_pop(lua, 2);
  lua_pushlightuserdata(lua, nullptr);
  lua_setglobal(lua, "null");
}

void push(lua_State* lua, const Json& value, Keys keys) {
  if (lua_checkstack(lua, 4) == 0) throw Error("a value is nested too deeply");
  switch (value.type()) {
    case Json::Type::null:
      return lua_pushlightuserdata(lua, nullptr);
    case Json::Type::boolean:
      return lua_pushboolean(lua, value.as_bool());
    case Json::Type::number:
      if (keys == Keys::saved && is_saved_float(value)) return lua_pushnumber(lua, value.as_double());
      return push_number(lua, value);
    case Json::Type::string:
      lua_pushlstring(lua, value.as_string().data(), value.as_string().size());
      return;
    case Json::Type::array:
      lua_createtable(lua, static_cast<int>(value.items().size()), 0);
      luaL_setmetatable(lua, array_type);
      for (lua_Integer place = 0; const auto& item : value.items()) {
        push(lua, item, keys);
        lua_rawseti(lua, -2, ++place);
      }
      return;
    case Json::Type::object:
      lua_createtable(lua, 0, static_cast<int>(value.members().size()));
      for (const auto& [key, member] : value.members()) {
        push_key(lua, key, keys);
        push(lua, member, keys);
        lua_rawset(lua, -3);
      }
  }
}

void push_row(lua_State* lua, const Json& row) {
  if (row.type() != Json::Type::object) return lua_newtable(lua);
  lua_createtable(lua, 0, static_cast<int>(row.members().size()));
  for (const auto& [column, value] : row.members()) {
    if (value.is_null()) continue;
    lua_pushlstring(lua, column.data(), column.size());
    push(lua, value);
    lua_rawset(lua, -3);
  }
}

Json to_json(lua_State* lua, int index, Keys keys) {
  return ValueReader(lua, keys).read(index, 0);
}

const Json* exact_number(lua_State* lua, int index) {
  return static_cast<const Json*>(luaL_testudata(lua, index, exact_type));
}

}  // namespace rowcall::lua
