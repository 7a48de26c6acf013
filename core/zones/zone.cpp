#include "core/zones/zone.hpp"

#include <cctz/time_zone.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

using std::chrono::seconds;

const std::filesystem::path& zone_folder() {
  static const std::filesystem::path folder = [] {
    const char* variable = std::getenv("TZDIR");
    return std::filesystem::absolute(variable != nullptr && *variable != '\0' ? variable
                                                                              : "/usr/share/zoneinfo");
  }();
  return folder;
}

// A name may come from a row, and the library would open any path. So it is given only these.
const std::set<std::string>& zone_names() {
  static const std::set<std::string> names = [] {
    std::set<std::string> found;
    std::error_code failure;
    for (std::filesystem::recursive_directory_iterator each(zone_folder(), failure), end; each != end;
         each.increment(failure)) {
      std::string name = each->path().lexically_relative(zone_folder());
      // What starts in lower case is a table, or a second copy of the zones.
      if (name[0] < 'A' || name[0] > 'Z') {
        each.disable_recursion_pending();
      } else if (each->is_regular_file(failure)) {
        found.insert(std::move(name));
      }
    }
    return found;
  }();
  return names;
}

// Null if the file holds no zone.
const cctz::time_zone* zone_in(const std::string& file) {
  static std::mutex mutex;
  static std::map<std::string, cctz::time_zone> loaded;
  const std::lock_guard lock(mutex);
  if (const auto found = loaded.find(file); found != loaded.end()) return &found->second;
  cctz::time_zone zone;
  return cctz::load_time_zone(file, &zone) ? &(loaded[file] = zone) : nullptr;
}

// Like the C library, this takes a host that names no zone to be on UTC.
const cctz::time_zone* zone_of_host() {
  static const cctz::time_zone utc = cctz::utc_time_zone();
  std::error_code ignored;
  const cctz::time_zone* zone =
      std::filesystem::exists("/etc/localtime", ignored) ? zone_in("/etc/localtime") : &utc;
  if (zone == nullptr) throw Error("the host's time zone cannot be told", "set the job's timezone");
  return zone;
}

// The moments at which the clock shows a time, under the offsets before and after the nearest clock change.
struct Readings {
  cctz::time_zone::civil_lookup::civil_kind kind;
  Time before;
  Time change;
  Time after;
};

Readings readings_of(const cctz::time_zone& zone, LocalTime time) {
  const auto whole = std::chrono::floor<seconds>(time.time_since_epoch());
  const Duration fraction = time.time_since_epoch() - whole;
  const auto found = zone.lookup(cctz::civil_second(1970) + whole.count());
  return {found.kind, found.pre + fraction, found.trans, found.post + fraction};
}

std::string hint_for(const std::string& name) {
  const std::string hint = did_you_mean(name, std::vector(zone_names().begin(), zone_names().end()));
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
  if (wanted.empty() || wanted == "localtime" || wanted == "/etc/localtime") {
    zone_ = zone_of_host();
    return;
  }
  // The zone files have a second copy in this folder.
  constexpr std::string_view copies = "posix/";
  const std::string listed = wanted.substr(wanted.starts_with(copies) ? copies.size() : 0);
  if (zone_names().contains(listed)) zone_ = zone_in(zone_folder() / listed);
  if (zone_ != nullptr) return;
  rule_ = PosixZone::parse(wanted);
  if (!rule_) throw unknown_zone(wanted);
}

void Zone::require_name(const std::string& name) {
  if (Zone(name).rule_) throw unknown_zone(name);
}

LocalTime Zone::local(Time time) const {
  const Duration since_epoch = time.time_since_epoch();
  if (rule_) return LocalTime(since_epoch + rule_->offset_at(time));
  return LocalTime(since_epoch + seconds(zone_->lookup(std::chrono::floor<seconds>(time)).offset));
}

Time Zone::moment(LocalTime time) const {
  if (rule_) {
    const std::vector<Time> moments = occurrences(time);
    return moments.empty() ? change_that_skips(*rule_, time) : moments[0];
  }
  const Readings readings = readings_of(*zone_, time);
  return readings.kind == cctz::time_zone::civil_lookup::SKIPPED ? readings.change : readings.before;
}

std::vector<Time> Zone::occurrences(LocalTime time) const {
  if (rule_) {
    const auto [earlier, later] = candidates_for(*rule_, time);
    std::vector<Time> moments;
    if (local(earlier) == time) moments.push_back(earlier);
    if (later != earlier && local(later) == time) moments.push_back(later);
    return moments;
  }
  const Readings readings = readings_of(*zone_, time);
  if (readings.kind == cctz::time_zone::civil_lookup::SKIPPED) return {};
  if (readings.kind == cctz::time_zone::civil_lookup::UNIQUE) return {readings.before};
  return {readings.before, readings.after};
}

}  // namespace rowcall
