#include "agent/config/files.hpp"

#include <fmt/core.h>
#include <glob.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "core/handle.hpp"
#include "core/settings/connection_like.hpp"
#include "core/settings/input_log.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t longest_name = 100;
constexpr std::string_view wildcards = "*?[";

std::string without_wildcards(const std::string& folder) {
  std::string escaped;
  for (const char letter : folder) {
    if (letter == '\\' || wildcards.find(letter) != wildcards.npos) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

// A plain name must exist, while a pattern may match nothing.
std::vector<fs::path> expand(const std::string& pattern, const fs::path& folder) {
  if (is_connection_like(pattern)) {
    throw Error("this is a URL or a connection string, not a path",
                R"(write a pattern such as "jobs.d/*.toml")");
  }
  if (pattern.find_first_of(wildcards) == std::string::npos) return {folder / pattern};
  const fs::path whole = fs::path(without_wildcards(folder.string())) / pattern;
  glob_t matches{};
  const Handle<glob_t, globfree> owner(&matches);
  const auto is_fatal = [](const char*, int code) { return int(code != ENOENT); };
  const int result = ::glob(whole.c_str(), 0, is_fatal, &matches);
  if (result == GLOB_NOMATCH) return {};
  if (result != 0)
    throw Error(fmt::format("cannot list {}", (folder / pattern).string()), "check the folder's permissions");
  return {matches.gl_pathv, matches.gl_pathv + matches.gl_pathc};
}

std::string stamp_of_matches(const std::string& pattern, const fs::path& folder) try {
  std::string names;
  for (const fs::path& file : expand(pattern, folder)) names += file.string() + '\0';
  return names;
} catch (const Error& failure) {
  return failure.what();
}

fs::path identity_of(const fs::path& file) {
  std::error_code failure;
  auto real = fs::canonical(file, failure);
  return failure ? file : real;
}

// Such a name needs no escaping in a URL, a metric's label or a shell.
bool is_fit(const std::string& name) {
  constexpr std::string_view allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.";
  return !name.empty() && name.size() <= longest_name &&
         name.find_first_not_of(allowed) == std::string::npos && name[0] != '-' && name[0] != '.';
}

using Places = decltype(Definitions::places);

void add_once(const Setting& entry, std::string_view noun, std::vector<Setting>& into, Places& places,
              Problems& problems) {
  const auto [first, is_new] = places.try_emplace({std::string(noun), entry.key}, entry.place);
  if (is_new) return into.push_back(entry);
  problems.error(entry.place, fmt::format("{} \"{}\" is defined twice", noun, entry.key),
                 fmt::format("the first is at {}:{}", first->second.file, first->second.line));
}

void add_group(const Setting& group, std::string_view noun, std::vector<Setting>& into, Places& places,
               Problems& problems) {
  const std::string header_hint = fmt::format("start each {} with a line [{}.NAME]", noun, group.key);
  if (group.type != Setting::Type::table) {
    problems.error(group.place, fmt::format("each {} needs a name", noun), header_hint);
    return;
  }
  for (const Setting& entry : group.children) {
    if (entry.type != Setting::Type::table) {
      problems.error(entry.place, fmt::format("\"{}\" stands outside any {}", entry.key, noun), header_hint);
      continue;
    }
    if (!is_fit(entry.key)) {
      problems.error(
          entry.place, fmt::format("\"{}\" cannot be the name of a {}", entry.key, noun),
          fmt::format("use up to {} of A-Z a-z 0-9 _ - . and do not start with - or .", longest_name));
    }
    add_once(entry, noun, into, places, problems);
  }
}

}  // namespace

std::vector<fs::path> included_files(Section& agent, const fs::path& main_file) {
  std::vector<fs::path> files;
  const Setting* include = agent.get("include");
  if (include == nullptr) return files;
  std::set<fs::path> seen{identity_of(main_file)};
  for (const Setting& item : include->items()) {
    const auto matches = agent.parsed(item, [&](const std::string& pattern) {
      InputLog::note(
          [pattern, folder = main_file.parent_path()] { return stamp_of_matches(pattern, folder); });
      auto found = expand(pattern, main_file.parent_path());
      std::sort(found.begin(), found.end());
      return found;
    });
    for (const auto& file : matches.value_or(std::vector<fs::path>())) {
      std::error_code ignored;
      if (fs::is_directory(file, ignored)) {
        agent.error(item, fmt::format("include: {} is a folder", file.string()),
                    R"(write a pattern such as "jobs.d/*.toml")");
      } else if (seen.insert(identity_of(file)).second) {
        files.push_back(file);
      }
    }
  }
  return files;
}

void Definitions::add(const Setting& file, bool is_main, Problems& problems) {
  for (const Setting& group : file.children) {
    if (group.key == "databases") {
      add_group(group, "database", databases, places, problems);
    } else if (group.key == "sinks") {
      add_group(group, "sink", sinks, places, problems);
    } else if (group.key == "jobs") {
      add_group(group, "job", jobs, places, problems);
    } else if (group.key == "vars" && group.type == Setting::Type::table) {
      for (const Setting& entry : group.children) add_once(entry, "var", vars, places, problems);
    } else if (group.key == "vars") {
      problems.error(group.place, "vars must be a table", "start it with a line [vars]");
    } else if (group.key != "agent") {
      const std::string nearest = did_you_mean(group.key, {"agent", "databases", "jobs", "sinks", "vars"});
      problems.error(group.place, fmt::format("unknown key \"{}\"", group.key),
                     nearest.empty()
                         ? "keys stand below [agent], [vars], [databases.NAME], [jobs.NAME] or [sinks.NAME]"
                         : nearest);
    } else if (!is_main) {
      problems.error(group.place, "[agent] belongs in the main file, not in an included one");
    } else if (group.type != Setting::Type::table) {
      problems.error(group.place, "agent must be a table", "start it with a line [agent]");
    }
  }
}

}  // namespace rowcall
