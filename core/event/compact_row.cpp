#include "core/event/compact_row.hpp"

#include <algorithm>

#include "core/event/json_text.hpp"
#include "core/event/json_writing.hpp"

namespace rowcall {
namespace {

constexpr std::size_t usual_members = 32;

// Gives the place after the string that starts there, or zero if it has an escape that a dump would not have.
std::size_t after_exact_string(std::string_view text, std::size_t at) {
  constexpr std::string_view kept_escapes = "\"\\bfnrt";
  for (at = find_json_special(text, at + 1); at < text.size(); at = find_json_special(text, at + 2)) {
    if (text[at] == '"') return at + 1;
    if (text[at] != '\\' || at + 1 == text.size() || kept_escapes.find(text[at + 1]) == kept_escapes.npos)
      break;
  }
  return 0;
}

// The names that the open objects have had so far.
class OpenNames {
 public:
  explicit OpenNames(std::pmr::memory_resource* memory) : names_(memory) { names_.reserve(usual_members); }

  std::size_t depth() const { return depth_; }

  // An array is a level too, and has no names. False if it is too deep.
  bool open() {
    if (depth_ == levels_.size()) return false;
    levels_[depth_++] = {names_.size(), 0};
    return true;
  }

  // False if the innermost object has it already. Past its first few names, only close() tells.
  bool add(std::string_view name) {
    auto& [first, marks] = levels_[depth_ - 1];
    const std::uint64_t mark = std::uint64_t{1}
                               << ((name.size() * 7 + name[1] * 3 + name[name.size() - 2]) & 63);
    const std::span earlier = std::span(names_).subspan(first);
    if (earlier.size() < usual_members && (marks & mark) != 0 && std::ranges::count(earlier, name) > 0)
      return false;
    marks |= mark;
    names_.push_back(name);
    return true;
  }

  // False if the object may have had a name twice.
  bool close() {
    const std::size_t first = levels_[--depth_].first;
    std::vector<std::size_t> hashes;
    if (names_.size() - first > usual_members) {
      for (const std::string_view name : std::span(names_).subspan(first))
        hashes.push_back(std::hash<std::string_view>()(name));
      std::ranges::sort(hashes);
    }
    names_.resize(first);
    return std::ranges::adjacent_find(hashes) == hashes.end();
  }

 private:
  struct Level {
    std::size_t first;
    std::uint64_t marks;  // A bit for each name, so that most need no search.
  };

  std::pmr::vector<std::string_view> names_;
  std::array<Level, 32> levels_;
  std::size_t depth_ = 0;
};

}  // namespace

CompactRow::CompactRow(std::string_view text) : is_exact_(read(text)) {}

// The text is copied a stretch at a time, up to the next white space.
bool CompactRow::read(std::string_view text) {
  if (text == "{}") text_ = text;
  if (text == "{}" || !text.starts_with('{')) return !text_.empty();
  char* const start = static_cast<char*>(memory_.allocate(text.size(), 1));
  char* end = start;
  std::size_t copied = 0;
  const auto copy_upto = [&](std::size_t at) { end = std::copy(&text[copied], text.data() + at, end); };
  const auto place_of = [&](std::size_t at) { return end + (at - copied); };
  members_.reserve(usual_members);
  OpenNames names(&memory_);
  std::string_view last_string;
  const char* member = nullptr;  // Where the row's own member begins that is being read,
  const char* colon = nullptr;   // and where its name ends.
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      const std::size_t after = after_exact_string(text, at);
      if (after == 0) return false;
      last_string = text.substr(at, after - at);
      at = after - 1;
    } else if (c == ':') {
      if (last_string.empty() || !names.add(last_string)) return false;
      if (names.depth() > 1) continue;
      colon = place_of(at);
      member = colon - last_string.size();
    } else if (c == ',' || c == '}' || c == ']') {
      if (names.depth() == 1 && colon != nullptr)
        members_.push_back({{member, colon}, {colon + 1, place_of(at)}});
      if (c == ',') continue;
      if (!names.close()) return false;
      if (names.depth() > 0) continue;
      copy_upto(at + 1);
      text_ = {start, end};
      return at + 1 == text.size() && is_utf8(text);
    } else if (c == '{' || c == '[') {
      if (!names.open()) return false;
    } else if (static_cast<unsigned char>(c) <= ' ') {
      copy_upto(at);
      copied = at + 1;
    } else if (c == '-' && json_number_length(text.substr(at)) == 2 && text[at + 1] == '0') {
      return false;
    }
  }
  return false;
}

}  // namespace rowcall
