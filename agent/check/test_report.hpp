#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/check/trial.hpp"

// What `rowcall test` finds out about one event. Nothing here sends, saves or prints.
namespace rowcall {

struct TestOptions {
  std::map<std::string, std::string> answers;  // By the sink that gives one; the empty name is any sink.
  std::optional<Json> related;
  bool is_offline = false;
};

struct SinkPreview {
  enum class Outcome { sent, skipped, failed };

  const SinkConfig* sink = nullptr;
  Outcome outcome = Outcome::sent;
  bool lacks_answer = false;
  std::vector<std::string> notes;
  std::string reason;  // Why it is skipped or fails.
  std::string hint;
  std::string text;  // All that the receiver would get.
  Json body;

  // A template that fails for want of an $Answer is not at fault.
  bool works() const { return outcome != Outcome::failed || lacks_answer; }
};

struct TestReport {
  enum class Verdict { fires, does_not_fire, fails };

  Event event;
  std::vector<std::string> notes;
  std::optional<Time> next_tick;
  Verdict verdict = Verdict::does_not_fire;
  std::string reason;  // Empty if it fires without a condition.
  std::string timing;  // Empty unless it fires.
  std::optional<Error> related_error;
  std::vector<SinkPreview> sinks;

  bool works() const;
  Json to_json() const;
};

TestReport report_on_trial(const JobConfig& job, const Trial& trial, const TestOptions& options);
TestReport report_on_alert(const Config& config, const std::string& job, bool has_recovered,
                           const TestOptions& options);

}  // namespace rowcall
