#include "sinks/sql/rounding.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "core/event/json.hpp"
#include "core/event/json_text.hpp"

namespace rowcall::sql {
namespace {

constexpr int any = std::numeric_limits<int>::max();
constexpr std::string_view all_digits = "0123456789";

struct Precision {
  std::string widest;  // Of its family; empty for a type that rounds nothing.
  int digits = any;
  int fraction_digits = any;
};

struct TypeName {
  explicit TypeName(const std::string& type) : bare(type) {
    const std::size_t open = type.find('(');
    const std::size_t close = type.find(')');
    if (open >= close || close == std::string::npos || type.find('"') != std::string::npos) return;
    bare = type.substr(0, open) + type.substr(close + 1);
    // That of a type from an extension may be a word.
    std::from_chars(&type[open + 1], &type[close], first.emplace());
    if (const std::size_t comma = type.find(','); comma < close)
      std::from_chars(&type[comma + 1], &type[close], second.emplace());
  }

  std::string bare;
  std::optional<int> first;  // The numbers of its modifier.
  std::optional<int> second;
};

Precision precision_of(const std::string& type) {
  const auto [bare, first, second] = TypeName(type);
  if (bare == "numeric") return {bare, first.value_or(any), second.value_or(any)};
  if (bare == "real") return {"numeric", 7};
  if (bare == "double precision") return {"numeric", 15};
  if (bare == "smallint") return {"numeric", 5, 0};
  if (bare == "integer") return {"numeric", 10, 0};
  if (bare == "bigint") return {"numeric", 19, 0};
  if (bare == "date") return {"timestamp without time zone", any, -1};
  if (bare == "interval" || bare.ends_with(" time zone")) return {bare, any, first.value_or(6)};
  return {};
}

bool is_a_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789+-.eE") == std::string_view::npos;
}

bool has_more_decimals(std::string_view text, int most) {
  const std::size_t point = std::min(text.find('.'), text.size() - 1);
  const auto is_exponent = [](char c) { return c == 'e' || c == 'E'; };
  if (std::cmp_less_equal(text.size() - point - 1, most) && std::ranges::none_of(text, is_exponent))
    return false;
  const Decimal number = is_a_number(text) ? Decimal::parse(text) : Decimal();
  return !number.digits.empty() && std::ssize(number.digits) - number.point > most;
}

// A float counts as the fewest digits that stand for it, as the server prints it.
template <typename Float>
bool has_more_digits(std::string_view text) {
  if (text.size() <= std::numeric_limits<Float>::digits10 || !is_a_number(text)) return false;
  Float value = 0;
  // The server refuses what is out of range.
  if (std::from_chars(text.begin(), text.end(), value).ec != std::errc()) return false;
  const Decimal given = Decimal::parse(text);
  const auto prints_as_given = [&](auto... precision) {
    std::array<char, 32> buffer{};
    char* end =
        std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::scientific, precision...).ptr;
    return Decimal::parse({buffer.data(), end}).compare(given) == 0;
  };
  if (prints_as_given()) return false;
  // The server takes more digits where the fewest lie just between two floats, which only large integers do.
  const bool may_be_between = std::abs(value) >= std::ldexp(Float{1}, std::numeric_limits<Float>::digits);
  return !may_be_between || given.digits.size() > std::numeric_limits<Float>::max_digits10 ||
         !prints_as_given(static_cast<int>(given.digits.size()) - 1);
}

bool is_all_zeros(std::string_view text) {
  return text.find_first_of("123456789") == std::string_view::npos;
}

// The parts of a text that has "4:05:06.789" in it. All are empty if it has no colon.
struct ClockText {
  explicit ClockText(std::string_view text) {
    const std::size_t colon = text.find(':');
    if (colon == std::string_view::npos) return;
    before = text.substr(0, text.substr(0, colon).find_last_not_of(all_digits) + 1);
    text.remove_prefix(before.size());
    for (const auto& [part, sign] :
         {std::pair{&hours, ""}, {&minutes, ":"}, {&seconds, ":"}, {&fraction, "."}}) {
      if (!text.starts_with(sign)) continue;
      text.remove_prefix(std::string_view(sign).size());
      *part = text.substr(0, text.find_first_not_of(all_digits));
      text.remove_prefix(part->size());
    }
    zone = text;
  }

  bool has_more_decimals(int most) const {
    return !is_all_zeros(fraction.substr(std::min<std::size_t>(most, fraction.size())));
  }

  std::string_view before, hours, minutes, seconds, fraction, zone;
};

// The first digits in `text`, which then goes on behind them.
std::string_view take_digits(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_of(all_digits), text.size()));
  const std::string_view digits = text.substr(0, text.find_first_not_of(all_digits));
  text.remove_prefix(digits.size());
  return digits;
}

// Takes an item of a literal and the sign that ends it, and gives the item without its quoting.
std::string take_literal_item(std::string_view& rest, std::string_view ends) {
  std::string item;
  bool is_quoted = false;
  while (!rest.empty()) {
    const char c = rest.front();
    rest.remove_prefix(1);
    if (!rest.empty() && (c == '\\' || (is_quoted && c == '"' && rest.front() == '"'))) {
      item += rest.front();
      rest.remove_prefix(1);
    } else if (c == '"') {
      is_quoted = !is_quoted;
    } else if (!is_quoted && ends.find(c) != std::string_view::npos) {
      break;
    } else {
      item += c;
    }
  }
  return item;
}

}  // namespace

Rounding Rounding::of_array(Rounding element) {
  Rounding array;
  if (element.kind_ != Kind::none) array.kind_ = Kind::array;
  array.parts_.push_back(std::move(element));
  return array;
}

Rounding Rounding::of_range(Rounding bound) {
  Rounding range = of_array(std::move(bound));
  if (range.kind_ != Kind::none) range.kind_ = Kind::range;
  return range;
}

Rounding Rounding::of_composite(std::vector<std::string> names, std::vector<Rounding> fields) {
  Rounding composite;
  composite.kind_ = Kind::composite;
  composite.names_ = std::move(names);
  composite.parts_ = std::move(fields);
  return composite;
}

Rounding::Rounding(const std::string& type, std::string_view ten_million) {
  const auto [bare, first, second] = TypeName(type);
  const auto take = [&](Kind kind, int most) {
    kind_ = kind;
    most_ = most;
  };
  has_zone_ = bare.ends_with(" with time zone");
  if (bare == "numeric" && second) take(Kind::decimal, *second);
  if (bare == "money") {
    take(Kind::money, static_cast<int>(std::ranges::count(ten_million, '0')) - 7);
    take_digits(ten_million);
    group_sign_ = ten_million.substr(0, ten_million.find('0'));
    group_size_ = take_digits(ten_million).size();
  }
  if (bare == "real") take(Kind::real, 0);
  if (bare == "double precision") take(Kind::double_precision, 0);
  if (bare == "date") take(Kind::date, 0);
  if (bare.starts_with("timestamp with")) take(Kind::timestamp, first.value_or(6));
  if (bare.starts_with("time with")) take(Kind::time, first.value_or(6));
  if (bare == "character varying" && first) take(Kind::characters, *first);
  if (bare == "name") take(Kind::bytes, 63);
  if (bare != "interval" && !bare.starts_with("interval ")) return;
  take(Kind::interval, first.value_or(6));
  constexpr std::array units{"year", "month", "day", "hour", "minute"};
  unit_ = static_cast<Unit>(
      std::ranges::find_if(units, [&, name = bare](const char* unit) { return name.ends_with(unit); }) -
      units.begin());
}

bool Rounding::changes_json(std::string_view json) const {
  if (json.starts_with('[')) {
    for (std::string_view items = json.substr(1), item; !(item = take_json_item(items)).empty();) {
      if ((kind_ == Kind::array ? parts_.front() : *this).changes(item)) return true;
    }
    return false;
  }
  if (json.starts_with('{') && kind_ == Kind::composite) return changes_object(json);
  const bool is_string = json.starts_with('"');
  const std::string_view text = is_string ? json.substr(1, json.size() - 2) : json;
  if (text.empty()) return false;
  switch (kind_) {
    case Kind::decimal:
      return has_more_decimals(text, most_);
    case Kind::money:
      return changes_money(text);
    case Kind::array:
    case Kind::range:
    case Kind::composite:
      return is_string && changes_literal(Json::parse(json).text());
    case Kind::real:
      return has_more_digits<float>(text);
    case Kind::double_precision:
      return has_more_digits<double>(text);
    case Kind::interval:
      return changes_interval(text);
    case Kind::characters:
      // The server refuses any other text that is too long.
      return text.ends_with(' ') && std::ranges::count_if(Json::parse(json).text(), [](unsigned char byte) {
                                      return byte >> 6 != 2;
                                    }) > most_;
    case Kind::bytes:
      return std::ssize(text) > most_ && std::ssize(Json::parse(json).text()) > most_;
    default:
      return changes_time(text);
  }
}

// The server drops a member for which the type has no field.
bool Rounding::changes_object(std::string_view json) const {
  std::string buffer;
  std::string_view members = json.substr(1);
  for (JsonMember member; !(member = take_json_member(members)).name.empty();) {
    const auto name = std::ranges::find(names_, member.name_text(buffer));
    if (name == names_.end() ? member.value != "null" : parts_[name - names_.begin()].changes(member.value))
      return true;
  }
  return false;
}

// As in "[0:1]={1,2}", "(1,2)" or "{[1,2),[3,4)}". Only in a composite value does an item's place matter.
bool Rounding::changes_literal(std::string_view text) const {
  const bool is_array = kind_ == Kind::array;
  const bool is_composite = kind_ == Kind::composite;
  const std::size_t start = text.find_first_of(is_array ? "{" : "([");
  if (start == std::string_view::npos) return false;
  text.remove_prefix(start + 1);
  for (std::size_t place = 0; !text.empty() && place < parts_.size(); place += is_composite ? 1 : 0) {
    std::string item;
    append_json_string(item, take_literal_item(text, is_array ? ",{}" : is_composite ? ",)" : ",()[]{}"));
    if (parts_[place].changes(item)) return true;
  }
  return false;
}

// The server passes over the sign between groups, even where the text means a decimal point by it.
bool Rounding::changes_money(std::string_view text) const {
  if (is_a_number(text))
    return has_more_decimals(text, most_) || (group_sign_ == "." && text.find('.') != text.npos);
  take_digits(text);
  for (std::size_t gap = 0; (gap = text.find_first_of(all_digits)) != std::string_view::npos;) {
    const bool is_group = text.substr(0, gap) == group_sign_;
    const std::string_view digits = take_digits(text);
    if (is_group ? digits.size() != group_size_
                 : !is_all_zeros(digits.substr(std::min<std::size_t>(most_, digits.size()))))
      return true;
  }
  return false;
}

bool Rounding::changes_time(std::string_view text) const {
  if (kind_ == Kind::timestamp && has_zone_ && most_ == 6 && text.ends_with("+00:00") &&
      text.size() <= std::string_view("2000-01-01T00:00:00.123456+00:00").size())
    return false;
  const ClockText clock(text);
  if (clock.has_more_decimals(most_) || (!has_zone_ && !is_all_zeros(clock.zone))) return true;
  if (kind_ == Kind::time) return !is_all_zeros(clock.before);
  return kind_ == Kind::date &&
         !std::ranges::all_of(std::array{clock.hours, clock.minutes, clock.seconds}, is_all_zeros);
}

// As in "1 year 2 mons 3 days 04:05:06.7".
bool Rounding::changes_interval(std::string_view text) const {
  const ClockText clock(text);
  const auto names = [&](std::string_view unit) { return text.find(unit) != std::string_view::npos; };
  return (unit_ < Unit::month && names("mon")) || (unit_ < Unit::day && names("day")) ||
         (unit_ < Unit::hour && !is_all_zeros(clock.hours)) ||
         (unit_ < Unit::minute && !is_all_zeros(clock.minutes)) ||
         (unit_ < Unit::second && !is_all_zeros(clock.seconds)) ||
         clock.has_more_decimals(unit_ < Unit::second ? 0 : most_);
}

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
