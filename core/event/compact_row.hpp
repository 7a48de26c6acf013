#pragma once

#include <array>
#include <memory_resource>
#include <span>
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
  std::string_view text() const { return text_; }
  std::span<const Member> members() const { return members_; }

 private:
  bool read(std::string_view text);

  std::array<std::byte, 4096> room_;  // A usual row needs no other memory.
  std::pmr::monotonic_buffer_resource memory_{room_.data(), room_.size()};
  std::string_view text_;
  std::pmr::vector<Member> members_{&memory_};
  bool is_exact_;
};

}  // namespace rowcall
