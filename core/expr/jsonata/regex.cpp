#include "core/expr/jsonata/regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "core/error.hpp"
#include "core/handle.hpp"

namespace rowcall::jsonata {
namespace {

constexpr std::uint32_t match_limit = 10'000'000;
constexpr std::uint32_t heap_limit_kib = 64 * 1024;
constexpr std::uint32_t javascript_dialect = PCRE2_UTF | PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS |
                                             PCRE2_MATCH_UNSET_BACKREF | PCRE2_DOLLAR_ENDONLY |
                                             PCRE2_NEVER_BACKSLASH_C;

std::string message_of(int code) {
  std::array<PCRE2_UCHAR, 256> buffer{};
  pcre2_get_error_message(code, buffer.data(), buffer.size());
  return reinterpret_cast<const char*>(buffer.data());
}

// Where JavaScript differs: its \s has Unicode's spaces too, and the hyphen in [\w-.] is no range.
std::string for_pcre(std::string_view pattern) {
  const std::string spaces = R"(\uFEFF\p{Z}\s)";
  std::string out;
  bool in_class = false;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] != '\\' || at + 1 == pattern.size()) {
      if (pattern[at] == '[' || pattern[at] == ']') in_class = pattern[at] == '[';
      out += pattern[at];
      continue;
    }
    const char letter = pattern[++at];
    if (letter == 's' && in_class) {
      out += spaces;
    } else if ((letter == 's' || letter == 'S') && !in_class) {
      out.append(letter == 's' ? "[" : "[^").append(spaces).append("]");
    } else {
      out += {'\\', letter};
    }
    const bool is_set = std::string_view("dDsSwW").find(letter) != std::string_view::npos;
    if (in_class && is_set && pattern.substr(at + 1).starts_with('-')) out += '\\';
  }
  return out;
}

// The match limit starts afresh at each place in the text, so a long text needs the clock as well.
struct Watch {
  Budget& budget;
  unsigned calls = 0;

  static int callout(pcre2_callout_block*, void* pointer) {
    auto& watch = *static_cast<Watch*>(pointer);
    return ++watch.calls % 256 == 0 && watch.budget.out_of_time() ? PCRE2_ERROR_CALLOUT : 0;
  }
};

}  // namespace

Regex::Regex(std::string_view pattern, std::string_view flags) {
  std::uint32_t options = javascript_dialect | PCRE2_AUTO_CALLOUT;
  for (const char flag : flags) options |= flag == 'i' ? PCRE2_CASELESS : PCRE2_MULTILINE;
  const Handle<pcre2_compile_context, pcre2_compile_context_free> context(
      pcre2_compile_context_create(nullptr));
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_ANYCRLF);
  pcre2_set_compile_extra_options(context.get(), PCRE2_EXTRA_BAD_ESCAPE_IS_LITERAL);
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::string translated = for_pcre(pattern);
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(), options,
                            &error, &offset, context.get()),
              pcre2_code_free);
  if (!code_) throw Error("the regular expression is wrong: " + message_of(error));
}

std::optional<Match> Regex::find(std::string_view text, std::size_t from, Budget& budget) const {
  budget.step();
  const pcre2_code* code = code_.get();
  const Handle<pcre2_match_data, pcre2_match_data_free> data(
      pcre2_match_data_create_from_pattern(code, nullptr));
  const Handle<pcre2_match_context, pcre2_match_context_free> context(pcre2_match_context_create(nullptr));
  Watch watch{budget};
  pcre2_set_match_limit(context.get(), match_limit);
  pcre2_set_heap_limit(context.get(), heap_limit_kib);
  pcre2_set_callout(context.get(), Watch::callout, &watch);
  const int found = pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                from > 0 ? PCRE2_NO_UTF_CHECK : 0, data.get(), context.get());
  if (found == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (found == PCRE2_ERROR_CALLOUT) budget.check();
  if (found < 0) throw Error("the regular expression gave up: " + message_of(found));

  const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data.get());
  Match match{offsets[0], offsets[1]};
  for (std::size_t group = 1; group < pcre2_get_ovector_count(data.get()); ++group) {
    const std::size_t start = offsets[2 * group];
    auto& captured = match.groups.emplace_back();
    if (start == PCRE2_UNSET) continue;
    budget.spend(offsets[2 * group + 1] - start);
    captured = text.substr(start, offsets[2 * group + 1] - start);
  }
  return match;
}

}  // namespace rowcall::jsonata
