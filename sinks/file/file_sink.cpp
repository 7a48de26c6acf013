#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "core/error.hpp"
#include "sinks/file/append.hpp"
#include "sinks/file/stream.hpp"
#include "sinks/registry.hpp"
#include "sinks/sender.hpp"

namespace rowcall {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t lines_per_try = 1000;

std::string on_one_line(std::string_view text) {
  if (text.ends_with('\n')) text.remove_suffix(text.ends_with("\r\n") ? 2 : 1);
  std::string line;
  line.reserve(text.size());
  for (const char c : text) {
    if (c == '\n' || c == '\r') {
      line += c == '\n' ? "\\n" : "\\r";
    } else {
      line += c;
    }
  }
  return line;
}

class FileSender final : public Sender {
 public:
  FileSender(fs::path path, const SinkSettings& settings)
      : path_(std::move(path)),
        timeout_(settings.timeout),
        is_ndjson_(settings.body.format() == BodyFormat::ndjson) {}

  std::vector<Outcome> send(std::span<const Message> messages) override {
    std::size_t size = 0;
    for (const Message& message : messages) size += message.body.size() + 1;
    std::string lines;
    lines.reserve(size);
    for (const Message& message : messages) {
      lines += message.body;
      if (!is_ndjson_) lines += '\n';
    }

    std::vector<Outcome> outcomes(messages.size());
    if (lines.empty()) return outcomes;
    std::error_code ignored;
    if (path_ == "-" || fs::is_other(path_, ignored)) {
      const auto result = file::Stream::at(path_)->write(lines, timeout_);
      std::size_t lines_so_far = 0;
      for (std::size_t index = 0; index < messages.size(); ++index) {
        lines_so_far += is_ndjson_ ? std::ranges::count(messages[index].body, '\n') : 1;
        if (lines_so_far > result.lines) outcomes[index] = result.rest;
      }
      return outcomes;
    }
    try {
      file::append(path_, lines, timeout_);
    } catch (const Error& error) {
      // No event is to blame for a full disk, so none spends a try on it.
      std::ranges::fill(outcomes, Outcome::unreachable(error.what()));
    }
    return outcomes;
  }

 private:
  fs::path path_;
  Duration timeout_;
  bool is_ndjson_;  // Then a body is any number of whole lines.
};

fs::path read_path(Section& section) {
  if (!section.require("path", "name a file, or \"-\" for stdout")) return {};
  const auto written =
      section.parsed("path", [&](const std::string& text) { return section.vars().fill_in(text).text; });
  if (!written) return {};
  if (*written == "-") return *written;
  if (written->find("{{") != std::string::npos) {
    section.error("path", "a template cannot pick the file",
                  "use a sink for each file, each with its own when");
  }
  return section.path("path").value_or(fs::path());
}

class FileSink final : public Sink {
 public:
  explicit FileSink(const SinkInput& input) : settings_(input.settings), path_(read_path(input.section)) {}

  Traits traits() const override { return {lines_per_try}; }

  void render(Scope& scope, Message& message) const override {
    message.render_body(settings_.body, scope);
    const BodyFormat format = settings_.body.format();
    if (format == BodyFormat::text || format == BodyFormat::form) message.body = on_one_line(message.body);
  }

  std::unique_ptr<Channel> open(SinkHost& /*host*/) const override {
    return channel_of(settings_.concurrency,
                      [this] { return std::make_unique<FileSender>(path_, settings_); });
  }

  std::string preview(const Message& message, SinkHost& /*host*/) const override {
    return fmt::format("append to {}\n{}", path_ == "-" ? "stdout" : path_.string(), message.body);
  }

  std::vector<Problem> check() const override {
    if (path_ == "-") return {};
    std::error_code ignored;
    const fs::file_status status = fs::status(path_, ignored);
    if (fs::is_directory(status)) return {problem_of(settings_, Error(path_.string() + " is a folder"))};
    const int refused = fs::exists(status)
                            ? ::access(path_.c_str(), fs::is_other(status) ? W_OK : R_OK | W_OK)
                            : ::access((path_.parent_path() / ".").c_str(), W_OK);
    if (refused == 0) return {};
    const std::string cause = std::generic_category().message(errno);
    return {problem_of(settings_,
                       Error(fmt::format("cannot write to {}: {}", path_.string(), cause),
                             "its folder must exist, and the agent's user must be able to write there"))};
  }

 private:
  SinkSettings settings_;
  fs::path path_;
};

}  // namespace

SinkType file_sink_type() {
  return {
      .parse = make_sink<FileSink>,
      .keys = {
          {"path", forms::text(),
           "A file, a named pipe, or `\"-\"` for stdout. Its folder must exist; a new file gets mode 0640.",
           forms::required}}};
}

}  // namespace rowcall
