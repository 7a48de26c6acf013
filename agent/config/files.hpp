#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/settings/section.hpp"

namespace rowcall {

// The files that `include` names, in order, each once and without the main file.
std::vector<std::filesystem::path> included_files(Section& agent, const std::filesystem::path& main_file);

// The [vars], [databases.NAME], [sinks.NAME] and [jobs.NAME] tables of all files.
struct Definitions {
  std::vector<Setting> vars;
  std::vector<Setting> databases;
  std::vector<Setting> sinks;
  std::vector<Setting> jobs;
  std::map<std::pair<std::string, std::string>, Place> places;  // By the noun and the name.

  // Reports what does not belong at the top of a file, names that are unfit and names defined twice.
  void add(const Setting& file, bool is_main, Problems& problems);
};

}  // namespace rowcall
