#include "cursor/catalog/widening.hpp"

// GCC 12 wrongly warns of the parser's seconds once it has inlined them.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <date/date.h>
#pragma GCC diagnostic pop

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "core/event/json.hpp"
#include "core/zones/zone.hpp"

namespace rowcall {
namespace {

using pg::Sql;

// The parts of what type_of() gives, as in "numeric(655366)" or "text default".
struct TypeText {
  explicit TypeText(const std::string& text) : name(text.substr(0, text.find_first_of("( "))) {
    if (text.compare(name.size(), 1, "(") == 0) modifier = std::stoi(text.substr(name.size() + 1));
  }

  // Of a numeric, a time or an integer. Without a modifier there is no limit.
  int decimals() const {
    constexpr int unlimited = 1 << 20;
    if (name == "integer" || name == "date") return 0;
    if (modifier < 0) return name == "numeric" ? unlimited : 6;
    return name == "numeric" ? (((modifier - 4) & 0x7ff) ^ 0x400) - 0x400 : modifier;
  }
  // Each kind of time can hold the values of those before it.
  int time_rank() const {
    return name == "date" ? 1 : name == "timestamp" ? 2 : name == "timestamptz" ? 3 : 0;
  }
  bool is_text() const { return name == "text" || name == "bpchar" || name == "citext"; }

  std::string name;
  int modifier = -1;
};

// A time in JSON, as its whole seconds and the digits after them. Any offset is that of UTC.
std::optional<std::pair<Duration, std::string>> split_time(const Json& value) {
  if (value.type() != Json::Type::string) return std::nullopt;
  std::string text = value.as_string().substr(0, value.as_string().find('+'));
  if (text.find('T') == std::string::npos) text += "T00:00:00";
  const std::size_t point = std::min(text.find('.'), text.size());
  date::sys_seconds time;
  std::istringstream seconds(text.substr(0, point));
  if (!(seconds >> date::parse("%FT%T", time))) return std::nullopt;
  return std::pair(Duration(time.time_since_epoch()), text.substr(point));
}

// The spaces that fill a char(n) are no part of its value.
std::string_view unpadded(std::string_view json) {
  return json.ends_with('"') ? json.substr(0, json.find_last_not_of(' ', json.size() - 2) + 1) : json;
}

// A money is a count of its smallest unit, so in any locale it has the same digits and sign.
std::string amount_in(std::string_view text) {
  std::string amount;
  for (const char letter : text) {
    if (letter >= '1' - static_cast<int>(!amount.empty()) && letter <= '9') amount += letter;
  }
  return text.find_first_of("-(") == std::string_view::npos ? amount : '-' + amount;
}

bool has_same_amounts(const Json& before, const Json& after) {
  if (before == after || before.type() != after.type()) return before == after;
  if (before.type() == Json::Type::array)
    return std::ranges::equal(before.items(), after.items(), has_same_amounts);
  if (before.type() == Json::Type::object) {
    return std::ranges::equal(before.members(), after.members(), has_same_amounts, &Json::Member::second,
                              &Json::Member::second);
  }
  const auto has_digit = [](const Json& text) {
    return text.text().find_first_of("0123456789") != std::string::npos;
  };
  return before.type() == Json::Type::string && has_digit(before) && has_digit(after) &&
         amount_in(before.as_string()) == amount_in(after.as_string());
}

}  // namespace

TypeChange FormerColumn::change() const {
  using enum TypeChange;
  const std::string present = type_of(column);
  if (type == present) return none;
  const TypeText from(type);
  const TypeText to(present);
  if (from.is_text() || from.name == "uuid") return to.is_text() ? widened : other;
  if (from.name == "numeric" && to.name == "integer") return from.decimals() == 0 ? widened : other;
  if (from.name == "float4") return to.name == "float8" ? widened : other;
  if (to.decimals() < from.decimals()) return other;
  if (from.time_rank() > 0)
    return to.time_rank() == from.time_rank() ? none : to.time_rank() > from.time_rank() ? widened : other;
  if (to.name != "numeric" || (from.name != "numeric" && !was_integer())) return other;
  return !was_integer() && (to.modifier < 0 || to.decimals() == from.decimals()) ? none : widened;
}

Sql FormerColumn::value_sql(const std::string& zone) const {
  Sql value = Sql() << column.name;
  if (change() != TypeChange::widened) return value;
  const TypeText from(type);
  if (column.kind == CursorKind::timestamptz) value = local_time_sql(value, zone);
  const auto if_equal = [&](const Sql& former) {
    return Sql("(CASE WHEN ") << value << " = " << former << " THEN " << former << " END)";
  };
  if (from.name == "date") return if_equal(Sql(value) << "::date");
  if (from.name == "float4") return value << "::float4";
  if (from.name == "bpchar" && from.modifier > 0)
    return if_equal(Sql("rpad(") << value << "::text, " << pg::number(from.modifier - 4) << "::int)::bpchar");
  if (from.name == "numeric")
    return if_equal(Sql("round(") << value << ", " << pg::number(from.decimals()) << "::int)");
  if (was_integer()) return if_equal(Sql("least(greatest(") << value << ", -9e18), 9e18)::int8");
  return value;
}

bool FormerColumn::is_same_value(std::string_view before, std::string_view after,
                                 const std::string& zone) const {
  const TypeText from(type);
  const bool has_lost_zone = from.name == "timestamptz" && column.kind == CursorKind::timestamp;
  if (change() != TypeChange::widened && !has_lost_zone) return false;
  if (from.name == "bpchar" || column.has_type("bpchar")) return unpadded(before) == unpadded(after);
  if (type == "float4")
    return std::strtof(std::string(before).c_str(), nullptr) ==
           std::strtod(std::string(after).c_str(), nullptr);
  if (from.time_rank() == 0) return false;
  const auto earlier = split_time(Json::parse(before));
  const auto later = split_time(Json::parse(after));
  if (!earlier || !later || earlier->second != later->second) return false;
  // The conversion was made in the zone of the migration's session, which is mostly the server's or UTC.
  const auto [instant, local] =
      has_lost_zone ? std::pair(earlier->first, later->first) : std::pair(later->first, earlier->first);
  return instant == local || ((has_lost_zone || column.kind == CursorKind::timestamptz) &&
                              Zone(zone).local(Time(instant)) == LocalTime(local));
}

// AT TIME ZONE takes a word such as CET for an abbreviation, which has no summer time. After a colon it can
// only be the name of a zone, as it is to SET.
Sql local_time_sql(const Sql& instant, const std::string& zone) {
  const bool is_word =
      zone.find_first_of("/:0123456789") == std::string::npos && zone != "UTC" && zone != "GMT";
  return Sql("((") << instant << ") AT TIME ZONE " << pg::Param{is_word ? ":" + zone : zone} << "::text)";
}

bool is_same_money(std::string_view before, std::string_view after) {
  return has_same_amounts(Json::parse(before), Json::parse(after));
}

}  // namespace rowcall
