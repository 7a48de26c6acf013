#include "sinks/lua/pattern_dry_run.hpp"

#include <array>
#include <cctype>
#include <vector>

namespace rowcall::lua {
namespace {

constexpr auto none = std::string_view::npos;
constexpr std::size_t steps_per_tick = 1 << 16;
constexpr int deepest_match = 250;  // Lua gives up at 200.

// Lua raises its own error when it gets this far.
struct Malformed {};

bool in_class(unsigned char c, unsigned char name) {
  constexpr std::string_view names = "acdglpsuwx";
  static constexpr std::array<int (*)(int), 10> tests{isalpha, iscntrl, isdigit, isgraph, islower,
                                                      ispunct, isspace, isupper, isalnum, isxdigit};
  const auto lower = static_cast<char>(std::tolower(name));
  const auto place = names.find(lower);
  if (place == none && lower != 'z') return c == name;
  const bool member = place == none ? c == 0 : tests[place](c) != 0;
  return member != (std::isupper(name) != 0);
}

// Backtracks as Lua's matcher does and counts each step, so a match that ends in time here ends in time
// there.
class DryRun {
 public:
  DryRun(std::string_view subject, const std::function<void()>& tick) : subject_(subject), tick_(tick) {}

  // Where the match that starts at `at` ends, or none.
  std::size_t match(std::size_t at, std::string_view pattern, int depth) {
    if (depth == 0) captures_.clear();
    if (depth > deepest_match) throw Malformed();
    while (!pattern.empty() && at != none) {
      step(1);
      if (pattern[0] == '(' || pattern[0] == ')') return capture(at, pattern, depth + 1);
      if (pattern == "$") return at == subject_.size() ? at : none;
      if (take_special(at, pattern)) continue;

      const auto item = take_item(pattern);
      const char repeat = pattern.empty() ? '\0' : pattern[0];
      if (std::string_view("*+-?").find(repeat) != none) {
        pattern.remove_prefix(1);
        if (accepts(item, at)) {
          const auto end =
              repeat == '?' ? match(at + 1, pattern, depth + 1) : repeated(at, item, repeat, pattern, depth);
          if (end != none || repeat != '?') return end;
        }
        if (repeat == '+') return none;
      } else {
        at = accepts(item, at) ? at + 1 : none;
      }
    }
    return at;
  }

 private:
  struct Capture {
    std::size_t start;
    std::size_t size;  // none while it is open.
    bool is_position;
  };

  void step(std::size_t count) {
    if ((steps_ += count) < steps_per_tick) return;
    steps_ = 0;
    tick_();
  }

  static std::string_view take_item(std::string_view& pattern) {
    std::size_t size = pattern[0] == '%' ? 2 : 1;
    if (pattern[0] == '[') {
      size = pattern.starts_with("[^") ? 2 : 1;
      do {
        size += size < pattern.size() && pattern[size] == '%' ? 2 : 1;
      } while (size < pattern.size() && pattern[size] != ']');
      ++size;
    }
    if (size > pattern.size()) throw Malformed();
    const auto item = pattern.substr(0, size);
    pattern.remove_prefix(size);
    return item;
  }

  bool in_set(std::string_view set, unsigned char c) {
    step(set.size());
    const bool negated = set[1] == '^';
    const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(set[at]); };
    for (std::size_t at = negated ? 2 : 1; at + 1 < set.size(); ++at) {
      bool member = byte(at) == c;
      if (set[at] == '%') {
        member = in_class(c, byte(++at));
      } else if (set[at + 1] == '-' && at + 3 < set.size()) {
        member = byte(at) <= c && c <= byte(at + 2);
        at += 2;
      }
      if (member) return !negated;
    }
    return negated;
  }

  bool accepts(std::string_view item, std::size_t at) {
    step(1);
    if (at >= subject_.size()) return false;
    if (item[0] == '[') return in_set(item, subject_[at]);
    if (item[0] == '%') return in_class(subject_[at], item[1]);
    return item[0] == '.' || item[0] == subject_[at];
  }

  std::size_t repeated(std::size_t at, std::string_view item, char repeat, std::string_view rest, int depth) {
    if (repeat == '-') {
      for (;; ++at) {
        const auto end = match(at, rest, depth + 1);
        if (end != none || !accepts(item, at)) return end;
      }
    }
    std::size_t last = at + 1;
    while (accepts(item, last)) ++last;
    for (const std::size_t first = repeat == '+' ? at + 1 : at;; --last) {
      const auto end = match(last, rest, depth + 1);
      if (end != none || last == first) return end;
    }
  }

  std::size_t capture(std::size_t at, std::string_view pattern, int depth) {
    if (pattern[0] == '(') {
      const bool is_position = pattern.starts_with("()");
      captures_.push_back({at, is_position ? 0 : none, is_position});
      const auto end = match(at, pattern.substr(is_position ? 2 : 1), depth);
      if (end == none) captures_.pop_back();
      return end;
    }
    for (std::size_t open = captures_.size(); open-- > 0;) {
      if (captures_[open].size != none) continue;
      captures_[open].size = at - captures_[open].start;
      const auto end = match(at, pattern.substr(1), depth);
      if (end == none) captures_[open].size = none;
      return end;
    }
    throw Malformed();
  }

  std::size_t balanced(std::size_t at, char open, char close) {
    if (at >= subject_.size() || subject_[at] != open) return none;
    for (std::size_t level = 1; ++at < subject_.size(); step(1)) {
      if (subject_[at] == close && --level == 0) return at + 1;
      if (subject_[at] != close && subject_[at] == open) ++level;
    }
    return none;
  }

  // %b, %f and %1
  bool take_special(std::size_t& at, std::string_view& pattern) {
    if (pattern.size() < 2 || pattern[0] != '%') return false;
    if (pattern[1] == 'b') {
      if (pattern.size() < 4) throw Malformed();
      at = balanced(at, pattern[2], pattern[3]);
      pattern.remove_prefix(4);
    } else if (pattern[1] == 'f') {
      pattern.remove_prefix(2);
      if (!pattern.starts_with('[')) throw Malformed();
      const auto set = take_item(pattern);
      const auto inside = [&](std::size_t place) {
        return in_set(set, place < subject_.size() ? subject_[place] : 0);
      };
      if (inside(at - 1) || !inside(at)) at = none;
    } else if (std::isdigit(static_cast<unsigned char>(pattern[1])) != 0) {
      const auto number = static_cast<std::size_t>(pattern[1] - '1');
      if (number >= captures_.size() || captures_[number].size == none) throw Malformed();
      const auto text = subject_.substr(captures_[number].start, captures_[number].size);
      step(text.size());
      at = !captures_[number].is_position && subject_.substr(at).starts_with(text) ? at + text.size() : none;
      pattern.remove_prefix(2);
    } else {
      return false;
    }
    return true;
  }

  std::string_view subject_;
  const std::function<void()>& tick_;
  std::vector<Capture> captures_;
  std::size_t steps_ = 0;
};

}  // namespace

std::size_t dry_run_pattern(std::string_view subject, std::size_t from, std::string_view pattern,
                            MatchMode mode, const std::function<void()>& tick) {
  const bool anchored = mode != MatchMode::all_unanchored && pattern.starts_with('^');
  if (anchored) pattern.remove_prefix(1);
  DryRun matcher(subject, tick);
  std::size_t matches = 0;
  try {
    for (std::size_t at = from, last_end = none; at <= subject.size();) {
      const auto end = matcher.match(at, pattern, 0);
      if (end != none && end != last_end) {
        ++matches;
        at = last_end = end;
      } else {
        ++at;
      }
      if (anchored || (mode == MatchMode::first && matches > 0)) break;
    }
  } catch (const Malformed&) {
    return matches;
  }
  return matches;
}

}  // namespace rowcall::lua
