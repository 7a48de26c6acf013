#include "core/zones/zone.hpp"

#include <date/tz.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"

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

Error unknown_zone(const std::string& name) {
  return Error("unknown time zone \"" + name + "\"", hint_for(name));
}

// Gives the moments that the time would be under the rule's greater and its lesser offset.
std::pair<Time, Time> candidates_for(const PosixZone& rule, LocalTime time) {
  const Time as_if_utc(time.time_since_epoch());
  return {as_if_utc - std::max(rule.standard_offset(), rule.summer_offset()),
          as_if_utc - std::min(rule.standard_offset(), rule.summer_offset())};
}

// Gives the moment of the clock change that skips this time.
Time change_that_skips(const PosixZone& rule, LocalTime time) {
  auto [before, after] = candidates_for(rule, time);
  while (after - before > Duration(1)) {
    const Time middle = before + (after - before) / 2;
    (rule.offset_at(middle) == rule.offset_at(before) ? before : after) = middle;
  }
  return after;
}

}  // namespace

Zone::Zone(const std::string& name) {
  const char* variable = std::getenv("TZ");
  std::string wanted = name.empty() && variable != nullptr ? variable : name;
  if (wanted.starts_with(':')) wanted.erase(0, 1);
  const bool is_host = wanted.empty() || wanted == "localtime" || wanted == "/etc/localtime";
  // The zone files have a second copy in this folder, which the library does not list.
  constexpr std::string_view copies = "posix/";
  try {
    zone_ = is_host ? date::current_zone()
                    : date::locate_zone(wanted.substr(wanted.starts_with(copies) ? copies.size() : 0));
  } catch (const std::runtime_error&) {
    if (is_host) throw Error("the host's time zone cannot be told", "set the job's timezone");
    rule_ = PosixZone::parse(wanted);
    if (!rule_) throw unknown_zone(wanted);
  }
}

void Zone::require_name(const std::string& name) {
  if (Zone(name).rule_) throw unknown_zone(name);
}

LocalTime Zone::local(Time time) const {
  const Duration since_epoch = time.time_since_epoch();
  if (rule_) return LocalTime(since_epoch + rule_->offset_at(time));
  return LocalTime(since_epoch + zone_->get_info(time - beyond_listed_years(since_epoch)).offset);
}

Time Zone::moment(LocalTime time) const {
  if (rule_) {
    const std::vector<Time> moments = occurrences(time);
    return moments.empty() ? change_that_skips(*rule_, time) : moments[0];
  }
  const auto info = look_up(*zone_, time);
  if (info.result == date::local_info::nonexistent) return info.first.end;
  return Time(time.time_since_epoch() - info.first.offset);
}

std::vector<Time> Zone::occurrences(LocalTime time) const {
  if (rule_) {
    const auto [earlier, later] = candidates_for(*rule_, time);
    std::vector<Time> moments;
    if (local(earlier) == time) moments.push_back(earlier);
    if (later != earlier && local(later) == time) moments.push_back(later);
    return moments;
  }
  const auto info = look_up(*zone_, time);
  const Time as_if_utc(time.time_since_epoch());
  if (info.result == date::local_info::nonexistent) return {};
  if (info.result == date::local_info::unique) return {as_if_utc - info.first.offset};
  return {as_if_utc - info.first.offset, as_if_utc - info.second.offset};
}

}  // namespace rowcall
