#include "core/log.hpp"

#include <fmt/core.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <memory>

#include "core/event/json.hpp"
#include "core/settings/secret.hpp"
#include "core/settings/units.hpp"

namespace rowcall::log {
namespace {

constexpr Duration summary_interval = std::chrono::minutes(15);

struct LevelNames {
  const char* word;
  const char* journal_prefix;
  spdlog::level::level_enum spdlog;
};

const LevelNames& names_of(Level level) {
  static constexpr std::array names{
      LevelNames{"debug", "<7>", spdlog::level::debug}, LevelNames{"info", "<6>", spdlog::level::info},
      LevelNames{"warn", "<4>", spdlog::level::warn}, LevelNames{"error", "<3>", spdlog::level::err}};
  return names.at(static_cast<std::size_t>(level));
}

std::atomic<Format> chosen_format{Format::text};

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("rowcall", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%v");
    return made;
  }();
  return instance;
}

// The variable is inherited, so it counts only while it names what stderr really is.
bool stderr_is_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat status {};
  return stream != nullptr && ::fstat(STDERR_FILENO, &status) == 0 &&
         fmt::format("{}:{}", status.st_dev, status.st_ino) == stream;
}

std::string as_json(Level level, Subject subject, std::string_view message, std::string_view hint,
                    bool journal) {
  Json::Object members;
  if (!journal) members.emplace_back("time", format_time(now()));
  members.emplace_back("level", names_of(level).word);
  if (!subject.job.empty()) members.emplace_back("job", std::string(subject.job));
  if (!subject.sink.empty()) members.emplace_back("sink", std::string(subject.sink));
  members.emplace_back("message", redact(message));
  if (!hint.empty()) members.emplace_back("hint", std::string(hint));
  return (journal ? names_of(level).journal_prefix : "") + Json(std::move(members)).dump();
}

std::string as_text(Level level, Subject subject, std::string_view message, std::string_view hint,
                    bool journal) {
  const std::string lead = journal ? names_of(level).journal_prefix
                                   : fmt::format("{} {:5} ", format_time(now()), names_of(level).word);
  std::string about;
  if (!subject.job.empty()) about += fmt::format("job \"{}\": ", subject.job);
  if (!subject.sink.empty()) about += fmt::format("sink \"{}\": ", subject.sink);
  std::string text = lead + printable(about + redact(message));
  if (!hint.empty()) text += "\n" + lead + "hint: " + printable(hint);
  return text;
}

}  // namespace

void configure(Level level, Format format) {
  logger().set_level(names_of(level).spdlog);
  chosen_format = format;
}

void write(Level level, Subject subject, std::string_view message, std::string_view hint) {
  if (!logger().should_log(names_of(level).spdlog)) return;
  static const bool journal = stderr_is_journal();
  const std::string line =
      (chosen_format == Format::json ? as_json : as_text)(level, subject, message, hint, journal);
  logger().log(names_of(level).spdlog, spdlog::string_view_t(line));
}

std::string printable(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte == '\n') {
      result += "\\n";
    } else if (byte == '\r') {
      result += "\\r";
    } else if ((byte < 0x20 && byte != '\t') || byte == 0x7f) {
      result += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // The second range of controls, in UTF-8.
      result += fmt::format("\\u{:04x}", next);
      ++i;
    } else {
      result += text[i];
    }
  }
  return result;
}

void LastingError::failed(Subject subject, std::string_view message, std::string_view hint) {
  const Time moment = now();
  if (++failures_ == 1) began_ = moment;
  if (failures_ == 1 || message != message_) {
    message_ = message;
    write(Level::error, subject, message, hint);
  } else if (moment - reported_ >= summary_interval || moment < reported_) {
    write(Level::error, subject,
          fmt::format("still failing, {} times in {}: {}", failures_, format_duration(moment - began_),
                      message),
          hint);
  } else {
    return;
  }
  reported_ = moment;
}

void LastingError::ended(Subject subject, std::string_view what) {
  if (failures_ == 0) return;
  write(Level::info, subject,
        fmt::format("{}, after {} {} in {}", what, failures_, failures_ == 1 ? "failure" : "failures",
                    format_duration(now() - began_)));
  failures_ = 0;
}

}  // namespace rowcall::log
