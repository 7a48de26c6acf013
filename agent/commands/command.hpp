#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/config/config.hpp"
#include "core/error.hpp"

namespace rowcall {

enum class Exit { ok = 0, failed = 1, usage = 2, state_in_use = 75, bad_config = 78 };

// Ends a command with this code; main prints the message and the hint. Any other exception exits with 1.
class ExitError : public Error {
 public:
  ExitError(Exit code, const std::string& message, std::string hint = {})
      : Error(message, std::move(hint)), code_(code) {}

  Exit code() const { return code_; }

 private:
  Exit code_;
};

// A command line that has been checked against the table of commands.
struct Arguments {
  std::filesystem::path config_file;
  std::vector<std::string> operands;
  std::multimap<std::string, std::string> options;  // By long name; a flag's value is empty.

  bool has(const std::string& option) const { return options.contains(option); }
  std::optional<std::string> value(const std::string& option) const;
  std::vector<std::string> values(const std::string& option) const;

  // Throws ExitError after printing every error in the configuration. Sets up the log as it says.
  Config config(Secrets secrets = Secrets::required) const;
};

// Errors first, and then in the order of files and lines. Warnings are left out unless asked for.
enum class Warnings { hidden, shown };
void print_problems(std::FILE* stream, const Problems& problems, Warnings warnings);

// Throws ExitError, naming the nearest job, if there is none of that name.
std::shared_ptr<const JobConfig> job_named(const Config& config, const std::string& name);

// The job's table or pattern of that name, or else its first; nothing if it has none. This needs no database,
// so any name will do that a pattern matches. Throws ExitError.
std::optional<TableSpec> chosen_table(const JobConfig& job, const std::optional<std::string>& wanted);
// Those of the job's present_tables() that the name or pattern stands for, or else all. Throws ExitError.
std::vector<TableSpec> chosen_tables(const JobConfig& job, std::vector<TableSpec> present,
                                     const std::optional<std::string>& wanted);
// For a command that looks a key up. The first throws ExitError if the job has no table. The second gives the
// table, or else the pattern's one match: the same key is another row in each, so the first is no safe guess.
void require_table(const JobConfig& job);
TableSpec only_table(const JobConfig& job, const TableSpec& chosen);
// The operand of a command that takes one table and no pattern. Throws Error.
pg::QualifiedName one_table(const std::string& text);
// An option whose value is a JSON object. Throws ExitError.
std::optional<Json> object_option(const Arguments& arguments, const std::string& option);

Exit run_command(const Arguments& arguments);
Exit tail_command(const Arguments& arguments);
Exit init_command(const Arguments& arguments);
Exit capture_command(const Arguments& arguments);
Exit check_command(const Arguments& arguments);
Exit schema_command(const Arguments& arguments);
Exit test_command(const Arguments& arguments);
Exit eval_command(const Arguments& arguments);
Exit status_command(const Arguments& arguments);
Exit runs_command(const Arguments& arguments);
Exit why_command(const Arguments& arguments);
Exit retry_command(const Arguments& arguments);
Exit discard_command(const Arguments& arguments);
Exit pause_command(const Arguments& arguments);
Exit resume_command(const Arguments& arguments);
Exit reset_command(const Arguments& arguments);
Exit rename_command(const Arguments& arguments);
Exit forget_command(const Arguments& arguments);
Exit fire_command(const Arguments& arguments);
Exit replay_command(const Arguments& arguments);
Exit verify_command(const Arguments& arguments);
Exit backup_command(const Arguments& arguments);
Exit move_state_command(const Arguments& arguments);

}  // namespace rowcall
