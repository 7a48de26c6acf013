#include "core/settings/problems.hpp"

#include <algorithm>
#include <utility>

#include "core/log.hpp"
#include "core/settings/secret.hpp"

namespace rowcall {
std::string Problem::text() const {
  std::string text = place.file;
  if (!text.empty()) text += place.line > 0 ? ":" + std::to_string(place.line) + ": " : ": ";
  if (severity == Severity::warning) text += "warning: ";
  text += log::printable(redact(message));
  if (!hint.empty()) text += "\nhint: " + hint;
  return text;
}

void Problems::error(Place place, std::string message, std::string hint) {
  problems_.push_back({Problem::Severity::error, std::move(place), std::move(message), std::move(hint)});
}

void Problems::warn(Place place, std::string message, std::string hint) {
  problems_.push_back({Problem::Severity::warning, std::move(place), std::move(message), std::move(hint)});
}

bool Problems::has_errors() const {
  return std::ranges::count(problems_, Problem::Severity::error, &Problem::severity) > 0;
}

}  // namespace rowcall
