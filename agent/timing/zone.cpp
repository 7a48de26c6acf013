#include "agent/timing/zone.hpp"

#include <date/tz.h>

#include <cstdlib>

#include "core/error.hpp"
#include "core/settings/problems.hpp"

namespace rowcall {
namespace {

using std::chrono::days;
using std::chrono::seconds;

// The zone files list clock changes up to 2037. Later years take those of 28 years before, whose calendar
// is the same.
days beyond_listed_years(Duration since_epoch) {
  constexpr days listed = std::chrono::sys_days(std::chrono::year(2038) / 1 / 1).time_since_epoch();
  constexpr days cycle(28 * 365 + 7);
  return since_epoch < listed ? days(0) : cycle * ((since_epoch - listed) / cycle + 1);
}

date::local_info look_up(const date::time_zone& zone, LocalTime time) {
  const Duration clock = time.time_since_epoch();
  const days shift = beyond_listed_years(clock);
  auto info = zone.get_info(date::local_seconds(std::chrono::floor<seconds>(clock) - shift));
  if (info.result == date::local_info::nonexistent) info.first.end += shift;
  return info;
}

std::string hint_for(const std::string& name) {
  std::vector<std::string> known;
  for (const auto& zone : date::get_tzdb().zones) known.push_back(zone.name());
  const std::string hint = did_you_mean(name, known);
  return hint.empty() ? R"(set timezone to a name such as "Europe/Oslo" or "UTC")" : hint;
}

}  // namespace

Zone::Zone(const std::string& name) {
  const char* variable = std::getenv("TZ");
  std::string wanted = name.empty() && variable != nullptr ? variable : name;
  if (wanted.starts_with(':')) wanted.erase(0, 1);
  const bool is_host = wanted.empty() || wanted == "localtime" || wanted == "/etc/localtime";
  try {
    zone_ = is_host ? date::current_zone() : date::locate_zone(wanted);
  } catch (const std::runtime_error&) {
    if (is_host) throw Error("the host's time zone cannot be told", "set the job's timezone");
    throw Error("unknown time zone \"" + wanted + "\"", hint_for(wanted));
  }
}

LocalTime Zone::local(Time time) const {
  const Duration since_epoch = time.time_since_epoch();
  return LocalTime(since_epoch + zone_->get_info(time - beyond_listed_years(since_epoch)).offset);
}

Time Zone::moment(LocalTime time) const {
  const auto info = look_up(*zone_, time);
  if (info.result == date::local_info::nonexistent) return info.first.end;
  return Time(time.time_since_epoch() - info.first.offset);
}

std::vector<Time> Zone::occurrences(LocalTime time) const {
  const auto info = look_up(*zone_, time);
  const Time as_if_utc(time.time_since_epoch());
  if (info.result == date::local_info::nonexistent) return {};
  if (info.result == date::local_info::unique) return {as_if_utc - info.first.offset};
  return {as_if_utc - info.first.offset, as_if_utc - info.second.offset};
}

}  // namespace rowcall
