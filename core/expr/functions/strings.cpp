
#include "core/event/json_text.hpp"
#include "core/expr/functions/library.hpp"
#include "core/expr/jsonata/characters.hpp"
#include "core/letter_case.hpp"

namespace rowcall::jsonata {
namespace {

Value string(Evaluator& evaluator, const Arguments& arguments) {
  Budget& budget = evaluator.budget();
  return make_string(to_text(arguments[0], budget, is_true(arguments[1], budget)), budget);
}

Value length(Evaluator&, const Arguments& arguments) {
  return count_value(count_characters(arguments[0].string()));
}

Value substring(Evaluator& evaluator, const Arguments& arguments) {
  std::string_view text = arguments[0].string();
  const auto size = static_cast<std::int64_t>(count_characters(text));
  const double start = arguments[1].exists() ? arguments[1].real() : 0;
  const std::int64_t first = whole(start) < 0 ? std::max<std::int64_t>(size + whole(start), 0) : whole(start);
  text.remove_prefix(byte_offset(text, first));
  if (arguments[2].exists()) {
    const double from = start < 0 ? std::max(static_cast<double>(size) + start, 0.0) : start;
    const std::int64_t end = whole(std::min(from, 0x1p53) + arguments[2].real());
    text = text.substr(0, byte_offset(text, std::max<std::int64_t>(end - first, 0)));
  }
  return make_string(std::string(text), evaluator.budget());
}

template <bool after>
Value substring_beside(Evaluator& evaluator, const Arguments& arguments) {
  const std::string& text = arguments[0].string();
  const std::size_t found =
      arguments[1].exists() ? find_text(text, arguments[1].string()) : std::string::npos;
  if (found == std::string::npos) return arguments[0];
  return make_string(after ? text.substr(found + arguments[1].string().size()) : text.substr(0, found),
                     evaluator.budget());
}

template <LetterCase wanted>
Value change_case(Evaluator& evaluator, const Arguments& arguments) {
  return make_string(in_case(wanted, arguments[0].string()), evaluator.budget());
}

Value trim(Evaluator& evaluator, const Arguments& arguments) {
  std::string result;
  bool after_space = false;
  for (const char c : arguments[0].string()) {
    const bool is_space = c == ' ' || c == '\t' || c == '\n' || c == '\r';
    if (!is_space && after_space && !result.empty()) result += ' ';
    if (!is_space) result += c;
    after_space = is_space;
  }
  return make_string(std::move(result), evaluator.budget());
}

Value pad(Evaluator& evaluator, const Arguments& arguments) {
  const std::string& text = arguments[0].string();
  const std::int64_t width = arguments[1].exists() ? whole(arguments[1].real()) : 0;
  const auto wanted = static_cast<std::size_t>(std::abs(width));
  if (wanted <= count_characters(text)) return arguments[0];
  const std::size_t missing = wanted - count_characters(text);
  std::string_view filler = arguments[2].exists() ? std::string_view(arguments[2].string()) : "";
  if (count_characters(filler) == 0) filler = " ";
  const std::size_t filler_length = count_characters(filler);

  evaluator.budget().spend(missing);
  evaluator.budget().spend(missing / filler_length * filler.size());
  std::string padding;
  for (std::size_t copies = missing / filler_length; copies > 0; --copies) padding += filler;
  padding += filler.substr(0, byte_offset(filler, missing % filler_length));
  return make_string(width > 0 ? text + padding : padding + text, evaluator.budget());
}

Value join(Evaluator& evaluator, const Arguments& arguments) {
  const std::string separator = arguments[1].exists() ? arguments[1].string() : "";
  std::string result;
  for (std::size_t index = 0; index < arguments[0].size(); ++index) {
    const Value item = arguments[0].at(index);
    evaluator.budget().spend(separator.size() + item.string().size());
    if (index > 0) result += separator;
    result += item.string();
  }
  return Json(std::move(result));
}

}  // namespace

constexpr Family string_functions{
    {"string", "x-~ b?", string},
    {"length", "s-~", length},
    {"substring", "s-~ n n?", substring},
    {"substringBefore", "s-~ s", substring_beside<false>},
    {"substringAfter", "s-~ s", substring_beside<true>},
    {"uppercase", "s-~", change_case<LetterCase::upper>},
    {"lowercase", "s-~", change_case<LetterCase::lower>},
    {"trim", "s-~", trim},
    {"pad", "s-~ n s?", pad},
    {"join", "as~ s?", join},
};

}  // namespace rowcall::jsonata
