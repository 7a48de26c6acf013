#include <iostream>
#include <iterator>

#include "agent/commands/command.hpp"
#include "core/expr/expression.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

std::optional<Json> read_input() {
  std::string text(std::istreambuf_iterator<char>(std::cin), {});
  constexpr std::string_view byte_order_mark = "\uFEFF";
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  if (is_blank(text)) return std::nullopt;
  try {
    return Json::parse(text);
  } catch (const Error& error) {
    throw Error(std::string("standard input: ") + error.what());
  }
}

}  // namespace

Exit eval_command(const Arguments& arguments) {
  const Expression expression = Expression::parse(arguments.operands.at(0));
  if (const auto result = expression.evaluate(read_input())) std::cout << result->dump() << '\n';
  return Exit::ok;
}

}  // namespace rowcall
