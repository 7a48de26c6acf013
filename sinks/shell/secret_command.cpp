#include "sinks/shell/secret_command.hpp"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <utility>

#include "sinks/shell/process.hpp"

namespace rowcall::shell {
namespace {

constexpr Duration patience_when_stopping = std::chrono::seconds(2);

std::atomic<bool> is_stopping = false;
std::atomic<bool> is_exiting = false;
std::atomic<int> running_secret_fetches = 0;

// The thread that takes the signals may be the very one that waits for the command.
bool is_stop_pending() {
  sigset_t pending;
  return ::sigpending(&pending) == 0 &&
         (sigismember(&pending, SIGTERM) == 1 || sigismember(&pending, SIGINT) == 1);
}

}  // namespace

SecretFetch::SecretFetch() {
  ++running_secret_fetches;
  if (!is_exiting) return;
  --running_secret_fetches;
  throw Error("rowcall is stopping");
}

SecretFetch::~SecretFetch() {
  --running_secret_fetches;
}

bool SecretFetch::is_unwanted() {
  if (!hurried_ && (is_stopping || is_stop_pending())) hurried_ = Stopwatch::now();
  return is_exiting || (hurried_ && since(*hurried_) >= patience_when_stopping);
}

void hurry_secret_fetches() {
  is_stopping = true;
}

void end_secret_fetches() {
  is_exiting = true;
  for (const auto began = Stopwatch::now();
       running_secret_fetches > 0 && since(began) < patience_when_stopping;)
    std::this_thread::sleep_for(Duration(10));
}

std::string run_secret_command(const SecretCommand& command, Duration patience) {
  const std::string& name = command.words.front();
  const char* search_path = std::getenv("PATH");
  Invocation invocation{
      find_program(name.find('/') != std::string::npos ? (command.directory / name).string() : name,
                   search_path != nullptr ? search_path : default_search_path)};
  for (const std::string& word : command.words) invocation.arguments.push_back(word.c_str());
  for (const std::string& variable : command.environment) invocation.environment.push_back(variable.c_str());
  invocation.directory = command.directory;
  invocation.keeps_output = true;
  SecretFetch fetch;
  invocation.is_unwanted = [&] { return fetch.is_unwanted(); };
  Outcome outcome = run(std::move(invocation), patience);
  // The reason in full has the end of the command's stderr.
  if (outcome.kind != Outcome::Kind::delivered) throw Error(outcome.reason.sentence);
  return std::move(outcome.answer);
}

}  // namespace rowcall::shell
