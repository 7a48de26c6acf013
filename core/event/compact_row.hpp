#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rowcall {

// The text of a valid JSON object as Json::parse(text).dump() would give it, made without parsing: mostly,
// all that this takes is to drop white space.
class CompactRow {
 public:
  struct Member {
    std::string_view name;  // With its quotes.
    std::string_view value;
  };

  explicit CompactRow(std::string_view text);
  CompactRow(const CompactRow&) = delete;

  // False if the text needs more than that, as for a repeated name or a \u escape, or if it is no object.
  bool is_exact() const { return is_exact_; }
  const std::string& text() const { return text_; }
  const std::vector<Member>& members() const { return members_; }

 private:
  bool copy_value(int depth);
  bool copy_string();
  bool copy_items(int depth);
  bool copy_members(int depth);
  char peek();
  bool copy_if(char wanted);

  std::string_view rest_;
  std::string text_;
  char* end_;                    // So much of `text_` is written.
  std::vector<Member> members_;  // While reading, those of all objects that are open.
  bool is_exact_;
};

}  // namespace rowcall
