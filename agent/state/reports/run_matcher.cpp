#include "agent/state/reports/run_matcher.hpp"

#include <algorithm>
#include <cctype>

#include "core/event/json_text.hpp"
#include "core/letter_case.hpp"
#include "core/text.hpp"

namespace rowcall::state {
namespace {

char ascii_lower(char c) {
  return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

// The ways to write one key differ only in these, and in escapes.
bool is_key_punctuation(char c) {
  return c == '"' || c == '[' || c == ']' || c == '(' || c == ')' || c == ' ';
}

bool may_be_spelling_of(std::string_view key, std::string_view bare_key) {
  std::size_t matched = 0;
  for (const char c : key) {
    if (c == '\\') return true;
    if (is_key_punctuation(c)) continue;
    if (matched == bare_key.size() || bare_key[matched++] != c) return false;
  }
  return matched == bare_key.size();
}

// As in `7,a`, `7, a` or, as psql prints it, `(7,a)`.
bool lists(std::string_view text, const Json::Array& values) {
  const auto skip_spaces_before = [&](std::string_view next) {
    while (text.starts_with(' ') && (next.empty() || !text.starts_with(next))) text.remove_prefix(1);
  };
  for (const Json& value : values) {
    const std::string part = value.text();
    skip_spaces_before(part);
    if (!text.starts_with(part)) return false;
    text.remove_prefix(part.size());
    skip_spaces_before("");
    if (&value == &values.back()) break;
    if (!text.starts_with(',')) return false;
    text.remove_prefix(1);
  }
  return text.empty();
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

// Many receivers write each letter beyond ASCII as \u00fc.
std::string without_json_escapes(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    plain += take_until(text, "\\");
    if (text.starts_with('u')) take_json_escape(text, plain);
  }
  return plain;
}

}  // namespace

RunMatcher::RunMatcher(const RunFilter& filter, std::string_view job, std::string_view sink)
    : filter_(filter),
      bare_key_(filter.key.value_or("")),
      text_(filter.text.value_or("")),
      text_is_ascii_(is_ascii(text_)) {
  for (unsigned status = 0; status <= static_cast<unsigned>(RunStatus::running); ++status) {
    if (!filter.status || *filter.status == name_of(static_cast<RunStatus>(status)))
      statuses_ |= 1U << status;
  }
  if (filter.id) id_ = EventId::parse(*filter.id);
  if (filter.id && !id_) statuses_ = 0;
  std::erase_if(bare_key_, is_key_punctuation);
  std::ranges::transform(text_, text_.begin(), ascii_lower);
  if (!text_is_ascii_) text_ = in_case(LetterCase::lower, text_);
  if (holds_text(job) || holds_text(sink)) text_.clear();
}

bool RunMatcher::matches(const RunView& run) const {
  return wants(run.status) && (!id_ || *id_ == run.id) && (!filter_.key || has_key(run.key)) &&
         (filter_.tables.empty() || std::ranges::count(filter_.tables, run.table) > 0) &&
         (!filter_.since || is_recent(run)) && (text_.empty() || has_text(run));
}

bool RunMatcher::is_recent(const RunView& run) const {
  if (run.time >= *filter_.since) return true;
  const Attempts attempts = decode_attempts(run.attempts, {});
  return !attempts.empty() && attempts.back().time >= *filter_.since;
}

bool RunMatcher::has_key(std::string_view key) const {
  if (key.empty() || !may_be_spelling_of(key, bare_key_)) return false;
  const Json value = parse_key(key);
  const std::string& wanted = *filter_.key;
  if (value.text() == wanted || value == parse_key(wanted)) return true;
  if (value.type() != Json::Type::array) return false;
  return lists(wanted, value.items()) || (wanted.starts_with('(') && wanted.ends_with(')') &&
                                          lists(wanted.substr(1, wanted.size() - 2), value.items()));
}

bool RunMatcher::has_text(const RunView& run) const {
  if (holds_text(run.key) || holds_text(run.table) ||
      holds_text(Reason::view_of_saved(run.error, filter_.with_outside_words)))
    return true;
  if (run.key.find('\\') != run.key.npos && holds_text(parse_key(run.key).text())) return true;
  // Digits alone would be found in the ids of many other runs.
  if (text_.starts_with("evt_") && run.id.text().starts_with(text_)) return true;
  return !run.attempts.empty() &&
         std::ranges::any_of(decode_attempts(run.attempts, {}), [&](const Attempt& attempt) {
           return holds_text(filter_.with_outside_words ? attempt.detail.reveal() : attempt.detail.sentence);
         });
}

bool RunMatcher::holds_text(std::string_view whole) const {
  if (text_is_ascii_) return holds_in_ascii_case(whole);
  if (is_ascii(whole) && whole.find("\\u") == whole.npos) return false;
  return holds_in_ascii_case(in_case(LetterCase::lower, without_json_escapes(whole)));
}

bool RunMatcher::holds_in_ascii_case(std::string_view whole) const {
  if (text_.empty()) return true;
  const auto is_same = [](char c, char lower) { return ascii_lower(c) == lower; };
  const auto splits_number = [&](unsigned char inner, std::size_t outer) {
    return filter_.whole_numbers && std::isdigit(inner) != 0 && outer < whole.size() &&
           std::isalnum(static_cast<unsigned char>(whole[outer])) != 0;
  };
  for (std::size_t at = 0; at + text_.size() <= whole.size(); ++at) {
    at = std::search(whole.begin() + at, whole.end(), text_.begin(), text_.end(), is_same) - whole.begin();
    if (at < whole.size() && !splits_number(text_.front(), at - 1) &&
        !splits_number(text_.back(), at + text_.size()))
      return true;
  }
  return false;
}

}  // namespace rowcall::state
