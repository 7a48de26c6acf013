#include "agent/state/reports/run_matcher.hpp"

#include <algorithm>

namespace rowcall::state {
namespace {

char ascii_lower(char c) {
  return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

// The ways to write one key differ only in these, and in escapes.
bool is_key_punctuation(char c) {
  return c == '"' || c == '[' || c == ']' || c == ' ';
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

std::string with_commas(const Json::Array& values) {
  std::string text;
  for (const Json& value : values) text.append(&value == values.data() ? "" : ",").append(value.text());
  return text;
}

}  // namespace

RunMatcher::RunMatcher(const RunFilter& filter, std::string_view job, std::string_view sink)
    : filter_(filter), bare_key_(filter.key.value_or("")), text_(filter.text.value_or("")) {
  for (unsigned status = 0; status <= static_cast<unsigned>(RunStatus::running); ++status) {
    if (!filter.status || *filter.status == name_of(static_cast<RunStatus>(status)))
      statuses_ |= 1U << status;
  }
  if (filter.id) id_ = EventId::parse(*filter.id);
  if (filter.id && !id_) statuses_ = 0;
  std::erase_if(bare_key_, is_key_punctuation);
  std::ranges::transform(text_, text_.begin(), ascii_lower);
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
  return value.text() == wanted || value == parse_key(wanted) ||
         (value.type() == Json::Type::array && with_commas(value.items()) == wanted);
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
  const auto is_same = [](char c, char lower) { return ascii_lower(c) == lower; };
  return whole.size() >= text_.size() &&
         std::search(whole.begin(), whole.end(), text_.begin(), text_.end(), is_same) != whole.end();
}

}  // namespace rowcall::state
