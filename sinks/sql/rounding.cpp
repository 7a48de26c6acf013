#include "sinks/sql/rounding.hpp"

#include <limits>

namespace rowcall::sql {
namespace {

constexpr int any = std::numeric_limits<int>::max();

struct Precision {
  std::string widest;  // Of its family; empty for a type that rounds nothing.
  int digits = any;
  int fraction_digits = any;
};

Precision precision_of(const std::string& type) {
  const std::size_t open = type.find('(');
  const std::size_t close = type.find(')');
  const bool has_modifier = open < close && close != std::string::npos && type.find('"') == std::string::npos;
  const std::string bare = has_modifier ? type.substr(0, open) + type.substr(close + 1) : type;
  const auto number_after = [&](std::size_t at, int otherwise) {
    return has_modifier && at < close ? std::stoi(type.substr(at + 1)) : otherwise;
  };
  if (bare == "numeric") return {bare, number_after(open, any), number_after(type.find(','), any)};
  if (bare == "real") return {"numeric", 7};
  if (bare == "double precision") return {"numeric", 15};
  if (bare == "smallint") return {"numeric", 5, 0};
  if (bare == "integer") return {"numeric", 10, 0};
  if (bare == "bigint") return {"numeric", 19, 0};
  if (bare == "date") return {"timestamp without time zone", any, -1};
  if (bare == "interval" || bare.ends_with(" time zone")) return {bare, any, number_after(open, 6)};
  return {};
}

}  // namespace

std::optional<std::string> type_without_rounding(const std::string& source, const std::string& target) {
  if (source.ends_with("[]") && target.ends_with("[]")) {
    const auto element =
        type_without_rounding(source.substr(0, source.size() - 2), target.substr(0, target.size() - 2));
    return element ? std::optional(*element + "[]") : std::nullopt;
  }
  const Precision given = precision_of(source);
  const Precision kept = precision_of(target);
  // An integer refuses a fraction.
  if (given.widest.empty() || kept.widest.empty() || target.ends_with("int") || target == "integer")
    return std::nullopt;
  const bool is_float = target == "real" || target == "double precision";
  const bool rounds = is_float ? given.digits > kept.digits : given.fraction_digits > kept.fraction_digits;
  return rounds ? std::optional(kept.widest) : std::nullopt;
}

}  // namespace rowcall::sql
