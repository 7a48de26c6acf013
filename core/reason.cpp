#include "core/reason.hpp"

#include <fmt/core.h>

#include "core/settings/secret.hpp"

namespace rowcall {
namespace {

// These are saved.
constexpr char before_sentence = '\x1e';
constexpr char before_words = '\x1f';

}  // namespace

Reason Reason::quoting(std::string own, std::string_view words) {
  OutsideWords whole(words.empty() ? std::string() : fmt::format("{}: {}", own, words));
  return {std::move(own), std::move(whole)};
}

std::string Reason::pointing_to(std::string_view command) const {
  return in_full.empty() ? sentence : fmt::format("{} (`{}` shows the rest)", sentence, command);
}

std::string Reason::saved() const {
  if (empty()) return {};
  const std::string own = redact(sentence);
  if (in_full.empty()) return before_sentence + own;
  const std::size_t repeated = in_full.reveal().starts_with(sentence) ? sentence.size() : 0;
  return before_sentence + own + before_words + (repeated > 0 ? own : "") +
         redact(std::string_view(in_full.reveal()).substr(repeated), WhoseWords::outside);
}

std::string_view Reason::view_of_saved(std::string_view saved, bool in_full) {
  if (saved.empty()) return saved;
  if (saved.front() != before_sentence) return in_full ? saved : "a reason from before the upgrade";
  saved.remove_prefix(1);
  const std::size_t words = saved.find(before_words);
  return in_full && words != saved.npos ? saved.substr(words + 1) : saved.substr(0, words);
}

Reason Reason::from_saved(std::string_view saved) {
  const std::string_view own = view_of_saved(saved, false);
  const std::string_view whole = view_of_saved(saved, true);
  return {std::string(own), OutsideWords(std::string(whole == own ? "" : whole))};
}

Reason operator+(const Reason& left, const Reason& right) {
  const bool has_words = !left.in_full.empty() || !right.in_full.empty();
  return {left.sentence + right.sentence, OutsideWords(has_words ? left.reveal() + right.reveal() : "")};
}

}  // namespace rowcall
