#include <cmath>
#include <limits>

#include "core/expr/functions/library.hpp"
#include "core/expr/jsonata/characters.hpp"

namespace rowcall::jsonata {
namespace {

std::optional<Match> regex_match_after(const Regex& regex, std::string_view text, std::size_t end,
                                       Budget& budget) {
  if (end >= text.size()) return std::nullopt;
  auto match = regex.find(text, end, budget);
  if (match && match->start == match->end) throw Error("the regular expression matches an empty string");
  return match;
}

Value groups_of(const Match& match, Budget& budget) {
  ArrayBuilder groups(budget);
  for (const auto& group : match.groups) groups.push(group ? make_string(*group, budget) : Value());
  return groups.array();
}

// The matches in a text, one by one, of a string, a regular expression or a function that acts as one.
class Matches {
 public:
  Matches(Evaluator& evaluator, Value text, Value pattern)
      : evaluator_(evaluator), text_(std::move(text)), pattern_(std::move(pattern)) {}

  std::optional<Match> next() {
    evaluator_.budget().step();
    std::optional<Match> match = find();
    started_ = true;
    if (match) end_ = match->end;
    return match;
  }

  // What $match gives. The function given to $replace also gets `start` and `end`.
  Value describe(const Match& match, bool with_span = false) {
    const std::string_view text = text_.string();
    Budget& budget = evaluator_.budget();
    characters_counted_ += count_characters(text.substr(bytes_counted_, match.start - bytes_counted_));
    bytes_counted_ = match.start;
    ObjectBuilder object(budget);
    object.set("match", make_string(std::string(text.substr(match.start, match.end - match.start)), budget));
    object.set("index", count_value(characters_counted_));
    if (with_span) {
      const std::size_t length = count_characters(text.substr(match.start, match.end - match.start));
      object.set("start", count_value(characters_counted_));
      object.set("end", count_value(characters_counted_ + length));
    }
    object.set("groups", groups_of(match, budget));
    return object.object();
  }

 private:
  std::optional<Match> find() {
    const std::string& text = text_.string();
    if (pattern_.is(Kind::string)) {
      const std::size_t start = find_text(text, pattern_.string(), end_);
      if (start == std::string::npos) return std::nullopt;
      return Match{start, start + pattern_.string().size()};
    }
    if (!pattern_.is(Kind::function)) return std::nullopt;
    const Function& function = pattern_.function();
    if (function.regex == nullptr) return ask(function);
    return started_ ? regex_match_after(*function.regex, text, end_, evaluator_.budget())
                    : function.regex->find(text, 0, evaluator_.budget());
  }

  std::optional<Match> ask(const Function& matcher) {
    const Value found = evaluator_.apply(matcher, started_ ? Arguments{} : Arguments{text_});
    if (!found.exists()) return std::nullopt;
    const auto offset = [&](const char* name) {
      const Value place = found.member(name);
      if (!place.is(Kind::number)) throw Error("a matcher must give match, start, end, groups and next");
      return byte_offset(text_.string(), whole(place.real()));
    };
    Match match{offset("start"), offset("end")};
    if (match.start < end_ || match.end < match.start)
      throw Error("a matcher must give its matches in order");
    if (const Value groups = found.member("groups"); groups.exists()) {
      groups.each([&](const Value& group) {
        match.groups.emplace_back(
            make_string(to_text(group, evaluator_.budget()), evaluator_.budget()).string());
      });
    }
    const Value following = found.member("next");
    pattern_ = following.is(Kind::function) ? following : Value();
    return match;
  }

  Evaluator& evaluator_;
  Value text_;
  Value pattern_;
  bool started_ = false;
  std::size_t end_ = 0;
  std::size_t bytes_counted_ = 0;
  std::size_t characters_counted_ = 0;
};

std::size_t limit_of(const Value& limit) {
  if (!limit.exists()) return std::numeric_limits<std::size_t>::max();
  if (limit.real() < 0) throw Error("the limit must not be negative");
  return whole(std::ceil(limit.real()));
}

// Fills in $0, $1... and $$.
void expand(std::string_view replacement, std::string_view matched, const Match& match, std::string& out,
            Budget& budget) {
  const auto digit_at = [&](std::size_t at) {
    return at < replacement.size() && replacement[at] >= '0' && replacement[at] <= '9';
  };
  for (std::size_t at = 0; at < replacement.size(); ++at) {
    if (replacement[at] != '$' || !digit_at(at + 1)) {
      out += replacement[at];
      if (replacement.substr(at).starts_with("$$")) ++at;
      continue;
    }
    std::size_t group = replacement[++at] - '0';
    // Further digits belong to the number as long as there is such a group.
    while (group > 0 && digit_at(at + 1) && group * 10 + (replacement[at + 1] - '0') <= match.groups.size()) {
      group = group * 10 + (replacement[++at] - '0');
    }
    if (group > match.groups.size()) continue;
    const std::string text = group == 0 ? std::string(matched) : match.groups[group - 1].value_or("");
    budget.spend(text.size());
    out += text;
  }
}

Value contains(Evaluator& evaluator, const Arguments& arguments) {
  return Json(Matches(evaluator, arguments[0], arguments[1]).next().has_value());
}

Value match(Evaluator& evaluator, const Arguments& arguments) {
  Matches matches(evaluator, arguments[0], arguments[1]);
  ArrayBuilder found(evaluator.budget());
  for (std::size_t left = limit_of(arguments[2]); left > 0; --left) {
    const auto next = matches.next();
    if (!next) break;
    found.push(matches.describe(*next));
  }
  return found.sequence();
}

Value split(Evaluator& evaluator, const Arguments& arguments) {
  const std::string_view text = arguments[0].string();
  const bool by_character = arguments[1].is(Kind::string) && arguments[1].string().empty();
  std::size_t left = limit_of(arguments[2]);
  if (arguments[2].exists() && arguments[1].is(Kind::string)) left = whole(arguments[2].real());
  Matches matches(evaluator, arguments[0], arguments[1]);
  ArrayBuilder parts(evaluator.budget());
  for (std::size_t start = 0; left > 0 && !(by_character && start == text.size()); --left) {
    const std::size_t after_one = start + byte_offset(text.substr(start), 1);
    const auto next = by_character ? Match{after_one, after_one} : matches.next();
    parts.push(make_string(std::string(text.substr(start, next ? next->start - start : text.size())),
                           evaluator.budget()));
    if (!next) break;
    start = next->end;
  }
  return parts.array();
}

Value replace(Evaluator& evaluator, const Arguments& arguments) {
  const std::string_view text = arguments[0].string();
  const Value& pattern = arguments[1];
  const Value& replacement = arguments[2];
  if (pattern.is(Kind::string) && pattern.string().empty())
    throw Error("$replace cannot replace an empty string");
  Budget& budget = evaluator.budget();
  Matches matches(evaluator, arguments[0], pattern);
  std::string result;
  std::size_t copied = 0;
  for (std::size_t left = limit_of(arguments[3]); left > 0; --left) {
    const auto next = matches.next();
    if (!next) break;
    result += text.substr(copied, next->start - copied);
    copied = next->end;
    const bool computed = replacement.is(Kind::function);
    const Value piece =
        computed ? evaluator.apply(replacement.function(), {matches.describe(*next, true)}) : replacement;
    if (!piece.is(Kind::string)) throw Error("the replacement must be a string");
    budget.spend(piece.string().size());
    if (computed || pattern.is(Kind::string)) {
      result += piece.string();
    } else {
      expand(piece.string(), text.substr(next->start, next->end - next->start), *next, result, budget);
    }
  }
  result += text.substr(copied);
  return make_string(std::move(result), budget);
}

Value linked_match(Evaluator& evaluator, const Regex& regex, const Value& text,
                   const std::optional<Match>& found) {
  if (!found) return {};
  Budget& budget = evaluator.budget();
  const std::string_view all = text.string();
  ObjectBuilder object(budget);
  object.set("match", make_string(std::string(all.substr(found->start, found->end - found->start)), budget));
  object.set("start", count_value(count_characters(all.substr(0, found->start))));
  object.set("end", count_value(count_characters(all.substr(0, found->end))));
  object.set("groups", groups_of(*found, budget));
  const auto next = [&evaluator, &regex, text, end = found->end](const Arguments&) {
    return linked_match(evaluator, regex, text,
                        regex_match_after(regex, text.string(), end, evaluator.budget()));
  };
  object.set("next", evaluator.keep({.arity = 0, .native = next}));
  return object.object();
}

}  // namespace

Value apply_regex(Evaluator& evaluator, const Regex& regex, const Value& text) {
  if (!text.exists()) return {};
  const Value subject =
      text.is(Kind::string) ? text : make_string(to_text(text, evaluator.budget()), evaluator.budget());
  return linked_match(evaluator, regex, subject, regex.find(subject.string(), 0, evaluator.budget()));
}

constexpr Family pattern_functions{
    {"contains", "s-~ sf~", contains},
    {"match", "s-~ f! n?", match},
    {"split", "s-~ sf n?", split},
    {"replace", "s-~ sf sf n?", replace},
};

}  // namespace rowcall::jsonata
