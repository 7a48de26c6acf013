#include "agent/commands/command.hpp"

#include "agent/state/store.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "core/pg/name_hints.hpp"
#include "core/text.hpp"
#include "cursor/catalog/present_tables.hpp"

namespace rowcall {

std::optional<std::string> Arguments::value(const std::string& option) const {
  const auto found = options.find(option);
  return found != options.end() ? std::optional(found->second) : std::nullopt;
}

std::vector<std::string> Arguments::values(const std::string& option) const {
  std::vector<std::string> all;
  for (auto [at, end] = options.equal_range(option); at != end; ++at) all.push_back(at->second);
  return all;
}

Config Arguments::config(Secrets secrets) const {
  Problems problems;
  Config loaded = load_config(config_file, problems, secrets);
  if (problems.has_errors()) {
    print_problems(stderr, problems, Warnings::hidden);
    std::error_code failure;
    const bool missing = !std::filesystem::exists(config_file, failure) && !failure;
    throw ExitError(
        Exit::bad_config, "the configuration cannot be used",
        missing ? "name the file with --config or $ROWCALL_CONFIG; `rowcall init TABLE` prints a first one"
                : "");
  }
  *loaded.recall = state::Store::recall(loaded);
  log::configure(loaded.log_level, loaded.log_format);
  return loaded;
}

void print_problems(std::FILE* stream, const Problems& problems, Warnings warnings) {
  auto sorted = problems.all();
  std::stable_sort(sorted.begin(), sorted.end(), [](const Problem& left, const Problem& right) {
    const auto order = [](const Problem& problem) {
      return std::tuple(problem.severity != Problem::Severity::error, problem.place.file, problem.place.line);
    };
    return order(left) < order(right);
  });
  for (const Problem& problem : sorted) {
    if (warnings == Warnings::shown || problem.severity == Problem::Severity::error) {
      fmt::print(stream, "{}\n", problem.text());
    }
  }
}

std::optional<Json> object_option(const Arguments& arguments, const std::string& option) {
  const auto text = arguments.value(option);
  if (!text) return std::nullopt;
  try {
    Json value = Json::parse(*text);
    if (value.type() != Json::Type::object) throw Error("not a JSON object");
    return value;
  } catch (const Error& failure) {
    throw ExitError(Exit::usage, fmt::format("--{}: {}", option, failure.what()),
                    fmt::format(R"(write it as --{} '{{"id": 7, "status": "NEW"}}')", option));
  }
}

std::optional<TableSpec> chosen_table(const JobConfig& job, const std::optional<std::string>& wanted) {
  if (!wanted) return job.tables.empty() ? std::nullopt : std::optional(job.tables.front());
  if (auto table = find_table(job.tables, *wanted)) return table;
  const auto pattern = pg::TablePattern::try_parse(*wanted);
  std::string hint;
  for (const auto& table : job.tables) {
    if (pattern && table.pattern == pattern) return table;
    hint += hint.empty() ? "it has " : &table == &job.tables.back() ? " and " : ", ";
    hint += pg::as_toml_string(table.text());
  }
  throw ExitError(Exit::usage,
                  fmt::format("job \"{}\" has no table {}", job.name, pg::as_toml_string(*wanted)), hint);
}

std::vector<TableSpec> chosen_tables(const JobConfig& job, std::vector<TableSpec> present,
                                     const std::optional<std::string>& wanted) {
  if (!wanted) return present;
  const TableSpec chosen = chosen_table(job, wanted).value();
  std::erase_if(present, [&](const TableSpec& table) {
    return chosen.pattern ? table.entry != chosen.entry : table.name != chosen.name;
  });
  if (!present.empty() || chosen.pattern) return present;
  throw ExitError(
      Exit::usage, fmt::format("job \"{}\" has no table {}", job.name, pg::as_toml_string(*wanted)),
      "the name fits its pattern, but there is no such table, or the job reads it through its parent");
}

void require_table(const JobConfig& job) {
  if (job.tables.empty())
    throw ExitError(Exit::usage, fmt::format("job \"{}\" has no table to look a key up in", job.name));
}

TableSpec only_table(const JobConfig& job, const TableSpec& chosen) {
  if (!chosen.pattern) return chosen;
  pg::Connection connection(*job.database);
  const auto matches = chosen_tables(job, present_tables(connection, job.tables), chosen.text());
  if (matches.size() == 1) return matches[0];
  if (matches.empty()) throw Error(fmt::format("no table matches {}", chosen.text()));
  throw ExitError(Exit::usage, fmt::format("{} matches {} tables", chosen.text(), matches.size()),
                  fmt::format("say which one, as in --table {}", matches[0].name.text()));
}

pg::QualifiedName one_table(const std::string& text) {
  if (!pg::TablePattern::try_parse(text)) return pg::QualifiedName::parse(text);
  throw Error(pg::as_toml_string(text) + " is a pattern, and this command takes one table",
              "name one of its tables; the pattern belongs in a job's `table`");
}

std::shared_ptr<const JobConfig> job_named(const Config& config, const std::string& name) {
  if (auto job = config.find_job(name)) return job;
  std::vector<std::string> known;
  known.reserve(config.jobs.size());
  for (const auto& job : config.jobs) known.push_back(job->name);
  constexpr std::size_t most_listed = 10;
  std::string hint = did_you_mean(name, known);
  if (hint.empty() && !known.empty() && known.size() <= most_listed)
    hint = "it has " + quoted_list(known, "and");
  throw ExitError(Exit::usage, fmt::format("the configuration has no job \"{}\"", name), hint);
}

}  // namespace rowcall
