#include "agent/state/codecs/run_view.hpp"

#include <array>

#include "core/event/key_text.hpp"

namespace rowcall::state {

std::string_view name_of(RunStatus status) {
  constexpr std::array names{"ok", "skipped", "failed", "queued", "running"};
  return names.at(static_cast<std::size_t>(status));
}

std::string key_of(const Event& event) {
  // The data of these is no row.
  if (event.kind == EventKind::import || event.kind == EventKind::schedule) return {};
  return key_in_text(event.row, event.origin->key);
}

Json parse_key(std::string_view key) {
  // A key that nests too deeply must not keep the other runs from being listed.
  return key.empty() ? Json() : Json::try_parse(key).value_or(std::string(key));
}

}  // namespace rowcall::state
