#include "core/settings/secret.hpp"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "core/percent.hpp"

namespace rowcall {
namespace {

// Masking "1" or "db" in rowcall's own sentences would ruin them, and give the value away by its context.
constexpr std::size_t shortest_in_sentences = 4;
// There, a shorter value is masked only where it stands as a word of its own.
constexpr std::size_t shortest_inside_words = 8;

std::mutex hidden_mutex;
// Each with the number of times that it was registered. It is never destroyed, since threads that connect may
// outlive main().
std::map<std::string, std::int64_t>& hidden_values() {
  static auto* const values = new std::map<std::string, std::int64_t>;
  return *values;
}
thread_local std::vector<std::string>* collected_spellings = nullptr;

bool stands_alone(std::string_view text, std::size_t first, std::size_t end) {
  const auto in_word = [&](std::size_t at) {
    return std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  return (first == 0 || !in_word(first - 1)) && (end == text.size() || !in_word(end));
}

// Of scheme://user:password@host; empty for anything else.
std::string_view password_in(std::string_view url) {
  const auto scheme_end = url.find("://");
  if (scheme_end == url.npos) return {};
  url.remove_prefix(scheme_end + 3);
  const auto authority = url.substr(0, url.find_first_of("/?#"));
  const auto colon = authority.find(':');
  const auto at = authority.rfind('@');
  return at != url.npos && colon < at ? authority.substr(colon + 1, at - colon - 1) : std::string_view();
}

}  // namespace

Secret::Secret(std::string value, bool hidden) : value_(std::move(value)), hidden_(hidden) {
  if (hidden_) hide(value_);
}

std::string Secret::shown() const {
  return hidden_ ? std::string(secret_mask) : value_;
}

std::vector<std::string> spellings_of(std::string_view value) {
  std::string in_json;
  for (const char c : value) in_json.append(c == '/' ? 1 : 0, '\\').push_back(c);
  std::string in_url;
  append_percent_encoded(in_url, value);
  return {std::string(value), std::move(in_json), std::move(in_url)};
}

void hide(std::string_view value) {
  const auto password = password_in(value);
  const auto decoded = percent_decoded(password);
  const std::lock_guard lock(hidden_mutex);
  for (const auto each : {value, password, std::string_view(decoded)}) {
    if (each.empty()) continue;
    for (std::string& spelling : spellings_of(each)) {
      ++hidden_values()[spelling];
      if (collected_spellings != nullptr) collected_spellings->push_back(std::move(spelling));
    }
  }
}

Hiding::~Hiding() {
  const std::lock_guard lock(hidden_mutex);
  for (const std::string& spelling : spellings_) {
    const auto found = hidden_values().find(spelling);
    if (--found->second == 0) hidden_values().erase(found);
  }
}

void Hiding::collect(const std::function<void()>& work) {
  auto* const outer = std::exchange(collected_spellings, &spellings_);
  try {
    work();
  } catch (...) {
    collected_spellings = outer;
    throw;
  }
  collected_spellings = outer;
}

std::string redact(std::string_view text, WhoseWords whose) {
  // All matches are found first, so that a secret which overlaps another is still masked whole.
  std::vector<std::pair<std::size_t, std::size_t>> matches;
  // A text may come here twice, and a short secret may be a part of the mask.
  for (auto first = text.find(secret_mask); first != text.npos; first = text.find(secret_mask, first + 1))
    matches.emplace_back(first, first + secret_mask.size());
  {
    const std::lock_guard lock(hidden_mutex);
    for (const auto& [value, count] : hidden_values()) {
      if (whose == WhoseWords::own && value.size() < shortest_in_sentences) continue;
      for (auto first = text.find(value); first != text.npos; first = text.find(value, first + 1)) {
        const std::size_t end = first + value.size();
        if (whose == WhoseWords::outside || value.size() >= shortest_inside_words ||
            stands_alone(text, first, end)) {
          matches.emplace_back(first, end);
        }
      }
    }
  }
  std::sort(matches.begin(), matches.end());

  std::string result;
  std::size_t done = 0;
  for (const auto& [first, end] : matches) {
    if (first >= done) result.append(text.substr(done, first - done)).append(secret_mask);
    done = std::max(done, end);
  }
  return result.append(text.substr(done));
}

}  // namespace rowcall
