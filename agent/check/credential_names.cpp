#include "agent/check/credential_names.hpp"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <string>
#include <vector>

namespace rowcall {
namespace {

using Words = std::initializer_list<std::string_view>;

// In lower case and in the singular. Digits part words too.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  const auto is_lower = [&](std::size_t at) {
    return at < name.size() && name[at] >= 'a' && name[at] <= 'z';
  };
  for (std::size_t at = 0; at < name.size(); ++at) {
    const auto letter = static_cast<unsigned char>(name[at]);
    const bool is_letter = std::isalpha(letter) != 0;
    const bool starts_word = std::isupper(letter) != 0 && at > 0 && (is_lower(at - 1) || is_lower(at + 1));
    if (!is_letter || starts_word) words.emplace_back();
    if (is_letter) words.back() += static_cast<char>(std::tolower(letter));
  }
  std::erase(words, "");
  for (std::string& word : words) {
    if (word.size() > 3 && word.ends_with('s') && !word.ends_with("ss")) word.pop_back();
  }
  return words;
}

bool is_among(std::string_view word, Words words) {
  return std::ranges::count(words, word) > 0;
}

bool is_credential(std::string_view word) {
  // These also stand inside words that are written as one.
  const Words stems{"password", "passwd", "passwort", "passphrase", "passcode",
                    "passhash", "pwhash", "pwdhash",  "credential"};
  const Words ends{"token", "secret", "apikey", "privatekey", "privkey", "secretkey", "accesskey"};
  return is_among(word, {"pass", "pwd", "pw", "salt", "crypt", "bcrypt", "otp", "totp", "hotp", "jwt", "pin",
                         "cvv", "cvc"}) ||
         std::ranges::any_of(stems, [&](std::string_view stem) { return word.find(stem) != word.npos; }) ||
         std::ranges::any_of(ends, [&](std::string_view end) { return word.ends_with(end); });
}

// Words that are harmless alone.
bool is_credential(std::string_view first, std::string_view second) {
  if (second == "key")
    return is_among(first, {"api", "private", "priv", "access", "auth", "signing", "encryption", "session",
                            "ssh", "hmac", "master", "activation", "license"});
  if (is_among(second, {"code", "digest", "hash"}))
    return is_among(
        first, {"auth", "recovery", "backup", "reset", "remember", "activation", "verification", "security"});
  return first == "security" && is_among(second, {"stamp", "answer"});
}

// Such a name tells something about a credential, as `password_changed_at` does.
bool only_describes(const std::vector<std::string>& words) {
  return is_among(words.front(), {"is", "has", "must", "require", "num"}) ||
         is_among(words.back(),
                  {"id", "at", "on", "date", "time", "expire", "expiry", "expiration", "count", "type",
                   "name", "length", "rate", "enabled", "required", "changed", "used", "attempt"});
}

}  // namespace

bool looks_like_credential(std::string_view name) {
  const std::vector<std::string> words = words_of(name);
  if (words.empty() || only_describes(words)) return false;
  for (std::size_t at = 0; at < words.size(); ++at) {
    if (is_credential(words[at]) || (at > 0 && is_credential(words[at - 1], words[at]))) return true;
  }
  return false;
}

}  // namespace rowcall
