#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "core/error.hpp"
#include "sinks/batch.hpp"
#include "sinks/codes.hpp"
#include "sinks/named_values.hpp"
#include "sinks/registry.hpp"
#include "sinks/sender.hpp"
#include "sinks/shell/command.hpp"
#include "sinks/shell/process.hpp"
#include "sinks/shell/program.hpp"
#include "sinks/try_body.hpp"

namespace rowcall {
namespace {

constexpr std::size_t longest_variable = 131'071;  // Linux's MAX_ARG_STRLEN, less the final NUL.

void validate_variable(const NamedValue& variable) {
  const std::string& name = variable.name;
  if (name.find('=') != std::string::npos || !shell::is_assignment(name + "=")) {
    throw Error("a variable's name is made of letters, digits and _, and starts with no digit");
  }
  const auto own = {"TriggerData",   "ROWCALL_ID",    "ROWCALL_JOB",
                    "ROWCALL_EVENT", "ROWCALL_TABLE", "ROWCALL_ATTEMPT"};
  if (std::ranges::find(own, name) != own.end() || name.starts_with("TriggerData_") ||
      name.starts_with("ROWCALL_VALUE_")) {
    throw Error("rowcall sets this variable itself", "choose another name");
  }
  if (variable.templated) shell::allow_template_in_variable(name);
}

void add_row_variables(Scope& scope, std::vector<std::optional<std::string>>& fields) {
  // The other half is left for the arguments, and for whatever the command starts in turn.
  static const std::size_t budget = static_cast<std::size_t>(::sysconf(_SC_ARG_MAX)) / 2;
  std::size_t used = 0;
  const auto add = [&](std::string_view prefix, std::string_view column, const std::string& value) {
    const std::size_t size = prefix.size() + column.size() + 1 + value.size();
    const std::size_t cost = size + 1 + sizeof(char*);
    if (size > longest_variable || used + cost > budget || value.find('\0') != std::string::npos) return;
    used += cost;
    fields.emplace_back(fmt::format("{}{}={}", prefix, column, value));
  };
  add("TriggerData", "", scope.event().row);
  const Json& row = scope.trigger_data();
  if (row.type() != Json::Type::object) return;
  for (const auto& [column, value] : row.members()) {
    if (column.find_first_of(std::string_view("=\0", 2)) != std::string::npos) continue;
    add("TriggerData_", column, value.text());
  }
}

// A batch may mix tables and kinds of event; then the variable is empty.
std::vector<std::string> event_variables(std::span<const Message> messages, const std::string& job) {
  std::string_view kind = name_of(messages[0].event->kind);
  std::string_view table = messages[0].event->origin->table;
  int attempt = 1;
  for (const Message& message : messages) {
    if (name_of(message.event->kind) != kind) kind = "";
    if (message.event->origin->table != table) table = "";
    attempt = std::max(attempt, message.attempt);
  }
  return {"ROWCALL_ID=" + id_of(messages), "ROWCALL_JOB=" + job, fmt::format("ROWCALL_EVENT={}", kind),
          fmt::format("ROWCALL_TABLE={}", table), fmt::format("ROWCALL_ATTEMPT={}", attempt)};
}

// A message's fields are the command's arguments, and then the variables that depend on the event.
class ShellSink final : public Sink {
 public:
  explicit ShellSink(const SinkInput& input)
      : settings_(input.settings),
        body_(input, TryBody::Joining::lines),
        command_(input),
        env_(read_named_values(input, "env", validate_variable)),
        directory_(input.section.path("directory")
                       .value_or(std::filesystem::absolute(settings_.place.file).parent_path())),
        unreachable_on_(read_codes(input.section, "unreachable_on", "exit codes")) {
    if (directory_.native().find("{{") != std::string::npos) {
      input.section.error("directory", "a template cannot pick the directory");
    }
    for (const NamedValue& variable : env_) {
      if (!variable.templated) set_constant(variable.name, variable.constant.reveal());
    }
    for (const std::string name : {"PATH", "HOME", "LANG", "TZ", "TMPDIR"}) {
      if (std::ranges::find(env_, name, &NamedValue::name) != env_.end()) continue;
      if (const char* value = std::getenv(name.c_str())) {
        set_constant(name, value);
      } else if (name == "PATH") {
        set_constant(name, shell::default_search_path);
      }
    }
  }

  Traits traits() const override { return {.events_per_try = settings_.batch, .may_write_back = true}; }

  void render(Scope& scope, Message& message) const override {
    body_.render(scope, message);
    command_.render(scope, message.fields);
    for (const NamedValue& variable : env_) {
      if (!variable.templated) continue;
      message.fields.emplace_back(
          shell::passable(variable.name + "=" + variable.templated->render(scope, Escaping::none)));
    }
    if (settings_.batch == 1) add_row_variables(scope, message.fields);
  }

  std::unique_ptr<Channel> open(SinkHost& host) const override {
    return channel_of(settings_.concurrency,
                      [this, &host] { return std::make_unique<ShellSender>(*this, host.job()); });
  }

  std::string preview(const Message& message, SinkHost& /*host*/) const override {
    Json::Array words{Json(command_.program())};
    std::string variables;
    for (std::size_t index = 0; index < message.fields.size(); ++index) {
      const std::string field = message.fields[index].value_or("");
      if (index < command_.argument_count()) {
        words.emplace_back(field);
      } else if (!field.starts_with("TriggerData=") && !field.starts_with("TriggerData_")) {
        variables += fmt::format("env: {}\n", field);
      }
    }
    for (const NamedValue& variable : env_) {
      if (!variable.templated)
        variables += fmt::format("env: {}={}\n", variable.name, variable.constant.shown());
    }
    if (!unreachable_on_.empty())
      variables += fmt::format("unreachable_on: [{}]\n", fmt::join(unreachable_on_, ","));
    return fmt::format("run: {}\n{}stdin: {}", Json(std::move(words)).dump(), variables,
                       body_.of({&message, 1}));
  }

  std::vector<Problem> check() const override {
    std::vector<Problem> problems;
    const auto report = [&](const Error& error) { problems.push_back(problem_of(settings_, error)); };
    try {
      shell::find_program(command_.program(), search_path_);
    } catch (const Error& error) {
      report(error);
    }
    if (::access((directory_ / ".").c_str(), X_OK) != 0) {
      report(Error(fmt::format("cannot enter the directory {}", directory_.string())));
    }
    return problems;
  }

 private:
  class ShellSender final : public Sender {
   public:
    ShellSender(const ShellSink& sink, std::string job) : sink_(sink), job_(std::move(job)) {}

    std::vector<Outcome> send(std::span<const Message> messages) override {
      return outcome_for_each(messages, sink_.run(messages, job_));
    }

   private:
    const ShellSink& sink_;
    std::string job_;
  };

  void set_constant(const std::string& name, std::string_view value) {
    constant_variables_.push_back(fmt::format("{}={}", name, value));
    if (name == "PATH") search_path_ = value;
  }

  Outcome run(std::span<const Message> messages, const std::string& job) const {
    shell::Invocation invocation{shell::find_program(command_.program(), search_path_)};
    invocation.directory = directory_;
    invocation.arguments.push_back(command_.program().c_str());
    for (const auto& field : messages[0].fields) {
      const bool is_argument = invocation.arguments.size() <= command_.argument_count();
      (is_argument ? invocation.arguments : invocation.environment).push_back(field ? field->c_str() : "");
    }
    const std::vector<std::string> about_event = event_variables(messages, job);
    for (const auto* variables : {&constant_variables_, &about_event}) {
      for (const std::string& variable : *variables) invocation.environment.push_back(variable.c_str());
    }
    if (auto outcome = body_.fill(messages, invocation.input)) return *outcome;
    invocation.unreachable_on = unreachable_on_;
    invocation.keeps_output = any_wants_answer(messages);
    return shell::run(std::move(invocation), settings_.timeout);
  }

  SinkSettings settings_;
  TryBody body_;
  shell::Command command_;
  std::vector<NamedValue> env_;
  std::filesystem::path directory_;
  std::vector<long> unreachable_on_;
  std::vector<std::string> constant_variables_;
  std::string search_path_;
};

// clang-format off
SettingKeys shell_keys() {
  using namespace forms;
  return {
      {"command", one_or_more(text()),
       "A list of arguments, or a string for `/bin/sh`. A program is looked up in `PATH`, or if it has a "
       "slash in the config file's folder.", required},
      {"env", map_of(secret()),
       "More variables: templates or [secrets](configuration.md#secrets). A secret cannot be an argument."},
      {"directory", text(), "Where the command runs. Default: the folder of the config file."},
      {"unreachable_on", one_or_more(integer(1, 255)),
       "Exit codes that mean an outage. `[75]`, which is `EX_TEMPFAIL`, is the usual choice."}};
}
// clang-format on

}  // namespace

SinkType shell_sink_type() {
  return {.parse = make_sink<ShellSink>, .keys = shell_keys(), .takes_batch = true, .gives_answer = true};
}

}  // namespace rowcall
