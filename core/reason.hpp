#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace rowcall {

// A text with what a receiver, a command, a script or a server has said about a row. That may quote the row
// or a secret in any encoding, so no search can clean it. Like a Secret, it cannot be printed by accident.
class OutsideWords {
 public:
  OutsideWords() = default;
  explicit OutsideWords(std::string text) : text_(std::move(text)) {}

  bool empty() const { return text_.empty(); }
  // Only for those who may see rows: never for the log, an alert, a metric or the read-only token.
  const std::string& reveal() const { return text_; }
  bool operator==(const OutsideWords&) const = default;

 private:
  std::string text_;
};

// Why something has failed or was skipped.
struct Reason {
  Reason() = default;
  Reason(const char* own) : sentence(own) {}
  Reason(std::string own, OutsideWords whole = {}) : sentence(std::move(own)), in_full(std::move(whole)) {}
  // In full it reads "OWN: WORDS".
  static Reason quoting(std::string own, std::string_view words);

  std::string sentence;  // In rowcall's own words. It may name keys, but no other value of a row.
  OutsideWords in_full;  // What replaces the sentence for those who may see rows; empty if that says all.

  bool empty() const { return sentence.empty(); }
  const std::string& reveal() const { return in_full.empty() ? sentence : in_full.reveal(); }
  // The sentence, and where to find the rest if there is any.
  std::string pointing_to(std::string_view command) const;
  bool operator==(const Reason&) const = default;

  // One text for the state, with secrets masked; empty for no reason. Releases up to 0.2.0 saved plain texts,
  // in which the two kinds of words are mixed, so such a text counts as outside words altogether.
  std::string saved() const;
  static Reason from_saved(std::string_view saved);
  // What from_saved() would give as reveal() or as the sentence, without a copy.
  static std::string_view view_of_saved(std::string_view saved, bool in_full);
};

// Joins the sentences, and likewise the texts in full.
Reason operator+(const Reason& left, const Reason& right);

}  // namespace rowcall
