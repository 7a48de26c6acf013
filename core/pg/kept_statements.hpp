#pragma once

#include <optional>
#include <string>
#include <unordered_map>

namespace rowcall::pg {

// The names under which the session of one connection keeps statements, with their plans.
class KeptStatements {
 public:
  struct Name {
    std::string text;
    bool is_new = false;  // The caller must prepare it, or else forget it.
  };

  // Gives nothing once the session has enough.
  std::optional<Name> name_for(const std::string& statement) {
    constexpr int most = 500;
    if (const auto known = names_.find(statement); known != names_.end()) return Name{known->second};
    if (names_.size() >= most) return std::nullopt;
    return Name{names_[statement] = "rowcall" + std::to_string(++last_), true};
  }
  void forget(const std::string& name) {
    std::erase_if(names_, [&](const auto& entry) { return entry.second == name; });
  }

 private:
  std::unordered_map<std::string, std::string> names_;
  std::uint64_t last_ = 0;
};

}  // namespace rowcall::pg
