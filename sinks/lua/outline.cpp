#include "sinks/lua/outline.hpp"

#include <optional>
#include <utility>

#include "core/text.hpp"
#include "sinks/lua/tokens.hpp"

namespace rowcall::lua {
namespace {

// The place of its name in `function NAME(` or `NAME = function(`.
std::optional<std::size_t> name_of_function(const Tokens& tokens, std::size_t at) {
  if (tokens.is_name(at + 1) && tokens[at + 2] == "(") return at + 1;
  if (tokens[at - 1] == "=" && tokens.is_variable(at - 2)) return at - 2;
  return std::nullopt;
}

std::optional<Json> spelt_operation(const Tokens& tokens, std::size_t at) {
  Json::Object members;
  for (const auto& [name, first, last] : tokens.fields_of(at)) {
    if (!name || tokens.end_of(first) != last) continue;
    if (const auto text = tokens.string_at(first); text && (name == "op" || name == "table")) {
      members.emplace_back(*name, *text);
    } else if (tokens[first] == "{") {
      Json::Object cells;
      for (const Tokens::Field& cell : tokens.fields_of(first)) {
        if (cell.name) cells.emplace_back(*cell.name, Json());
      }
      members.emplace_back(*name, std::move(cells));
    }
  }
  Json operation(std::move(members));
  if (operation.find("op") == nullptr || operation.find("table") == nullptr) return std::nullopt;
  return operation;
}

void add_columns(const Tokens& tokens, std::string_view row, std::string_view prev, Outline& outline) {
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (!tokens.is_variable(at) || (tokens[at] != row && tokens[at] != prev)) continue;
    const bool has_dot = tokens[at + 1] == "." && tokens.is_name(at + 2);
    const bool has_brackets = tokens[at + 1] == "[" && tokens[at + 3] == "]";
    const auto name = has_dot        ? std::string(tokens[at + 2])
                      : has_brackets ? tokens.string_at(at + 2)
                                     : std::nullopt;
    if (!name) continue;
    outline.columns.insert(*name);
    const std::size_t next = has_dot ? at + 3 : at + 4;
    const bool tests_nil = (tokens[next] == "==" || tokens[next] == "~=") && tokens[next + 1] == "nil";
    // `prev` is empty at first, so a guard on that says nothing of the table.
    if (tokens[at] == row && (tests_nil || tokens[next] == "or" || tokens[next] == "="))
      outline.guarded.insert(*name);
  }
}

}  // namespace

Outline outline_of(std::string_view source) {
  const Tokens tokens(without_byte_order_mark(source));
  Outline outline;
  std::string_view row = "row";
  std::string_view prev = "prev";
  std::size_t end_of_function = 0;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    if (at >= end_of_function &&
        (tokens[at] == "return" || outline.functions.contains(std::string(tokens[at]))))
      outline.uses_its_functions = true;
    if (tokens[at + 1] == "=" && tokens.is_variable(at)) outline.assigned.emplace(tokens[at]);
    if (tokens[at] == "{" && tokens.end_of(at) > at) {
      if (auto operation = spelt_operation(tokens, at)) outline.operations.push_back(std::move(*operation));
    }
    if (tokens[at] != "function") continue;
    if (at >= end_of_function) end_of_function = tokens.end_of(at);
    const auto name = name_of_function(tokens, at);
    if (!name) continue;
    outline.functions.emplace(tokens[*name]);
    if (tokens[*name] != "fire") continue;
    outline.defines_fire = true;
    const std::size_t first = *name > at ? at + 3 : at + 2;
    row = tokens[first];
    prev = tokens[first + 1] == "," ? tokens[first + 2] : "";
  }
  add_columns(tokens, row, prev, outline);
  return outline;
}

}  // namespace rowcall::lua
