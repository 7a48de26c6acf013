#include "core/settings/secret_source.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/settings/text_file.hpp"

namespace rowcall {
namespace {

constexpr std::size_t largest_secret = 1'000'000;
// However many jobs are refused, a program is not run more often than this.
constexpr Duration rest_between_fetches = std::chrono::seconds(1);
constexpr Duration rest_while_still_good = std::chrono::seconds(30);

std::mutex kept_variables_mutex;

std::set<std::string, std::less<>>& kept_variables() {
  static auto* const names = new std::set<std::string, std::less<>>{
      "PGPASSWORD", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "SASL_PATH"};
  return *names;
}

class FixedSource final : public SecretSource {
 public:
  explicit FixedSource(Secret secret) { value_->secret = std::move(secret); }

  Value last() const override { return value_; }
  bool can_change() const override { return false; }

 private:
  const std::shared_ptr<Version> value_ = std::make_shared<Version>();
};

class ChangingSource : public SecretSource {
 public:
  Value last() const override {
    const std::lock_guard lock(mutex_);
    return value_;
  }

 protected:
  // The caller holds the mutex.
  void replace(std::shared_ptr<Version> next) {
    if (!value_ || value_->secret != next->secret) previous_ = std::exchange(value_, std::move(next));
  }

  mutable std::mutex mutex_;
  Value value_;

 private:
  Value previous_;  // It stays masked, since an answer to its last use may still come.
};

// The content is compared, since a file's times and size can be the same after a change.
class FileSource final : public ChangingSource {
 public:
  FileSource(std::filesystem::path path, std::string prefix)
      : path_(std::move(path)), prefix_(std::move(prefix)) {
    read();
    // A command prints its last error when its configuration is already gone.
    hide(std::string_view(value_->secret.reveal()).substr(prefix_.size()));
    std::error_code ignored;
    is_regular_ = std::filesystem::is_regular_file(path_, ignored);
  }

  Value current(Duration /*patience*/) override {
    const std::lock_guard lock(mutex_);
    try {
      if (is_regular_) read();
      failing_since_.reset();
      has_warned_ = false;
    } catch (const Error& error) {
      // A file that is rewritten in place is empty for a moment.
      if (!failing_since_) failing_since_ = Stopwatch::now();
      if (since(*failing_since_) >= rest_between_fetches && !std::exchange(has_warned_, true))
        log::write(log::Level::warn, {}, fmt::format("a secret keeps its last value: {}", error.what()));
    }
    return value_;
  }

  // A pipe can be read only once.
  bool can_change() const override { return is_regular_; }

 private:
  void read() {
    const std::string content = read_secret_file(path_);
    if (value_ && value_->secret.reveal() == prefix_ + content) return;
    auto next = std::make_shared<Version>();
    next->hiding.collect([&] {
      hide(content);
      next->secret = Secret(prefix_ + content, true);
    });
    replace(std::move(next));
  }

  const std::filesystem::path path_;
  const std::string prefix_;
  bool is_regular_ = false;
  std::optional<Stopwatch::time_point> failing_since_;
  bool has_warned_ = false;
};

class FetchedSource final : public ChangingSource {
 public:
  explicit FetchedSource(Fetch fetch) : fetch_(std::move(fetch)) {}

  // With no patience, it gives null where it would have to fetch.
  Value current(Duration patience) override {
    std::unique_lock one_at_a_time(fetching_, std::defer_lock);
    if (patience > Duration(0)) one_at_a_time.lock();
    std::unique_lock lock(mutex_);
    const bool has_rested = since(ended_) >= rest_between_fetches;
    if (failure_ && !has_rested) throw Error(*failure_);
    if (value_ && !failure_ && !is_time_to_renew() && !(is_refused_ && has_rested)) return value_;
    if (!one_at_a_time) return nullptr;
    lock.unlock();

    auto next = std::make_shared<Version>();
    Fetched fetched;
    std::optional<std::string> failure;
    try {
      next->hiding.collect([&] {
        fetched = fetch_(patience);
        next->secret = Secret(std::move(fetched.text), true);
      });
    } catch (const std::exception& error) {
      failure = error.what();
    }

    lock.lock();
    ended_ = Stopwatch::now();
    fetched_at_ = now();
    if (failure && fetched_at_ < good_until_) {
      is_refused_ = false;
      renew_at_ = std::min(good_until_, fetched_at_ + rest_while_still_good);
      log::write(log::Level::warn, {}, *failure, "the last credentials serve until they expire");
      return value_;
    }
    failure_ = failure;
    if (failure) throw Error(*failure);
    is_refused_ = false;
    renew_at_ = fetched.renew_at;
    good_until_ = fetched.good_until;
    replace(std::move(next));
    return value_;
  }

  void note_refused(const Value& value) override {
    const std::lock_guard lock(mutex_);
    is_refused_ |= value == value_;
  }

  bool is_fetched() const override { return true; }

  bool is_due() const override {
    const std::lock_guard lock(mutex_);
    return is_time_to_renew();
  }

 private:
  // A clock that has been set back says nothing of the value's age.
  bool is_time_to_renew() const {
    const Time present = now();
    return present >= renew_at_ || present < fetched_at_;
  }

  const Fetch fetch_;
  std::mutex fetching_;  // Is taken before the other.
  Stopwatch::time_point ended_;
  Time fetched_at_;
  Time renew_at_;
  Time good_until_;
  bool is_refused_ = false;
  std::optional<std::string> failure_;
};

}  // namespace

std::shared_ptr<SecretSource> SecretSource::fixed(Secret secret) {
  auto source = std::make_shared<FixedSource>(std::move(secret));
  source->identity = "fixed " + source->last()->secret.reveal();
  return source;
}

std::shared_ptr<SecretSource> SecretSource::file(const std::filesystem::path& path,
                                                 const std::string& prefix) {
  return std::make_shared<FileSource>(path, prefix);
}

std::shared_ptr<SecretSource> SecretSource::fetched(Fetch fetch) {
  return std::make_shared<FetchedSource>(std::move(fetch));
}

std::string read_secret_file(const std::filesystem::path& file) {
  std::string value = read_text_file(file, largest_secret);
  std::erase(value, '\r');
  while (value.ends_with('\n')) value.pop_back();
  if (value.empty()) throw Error(fmt::format("{} is empty", file.string()));
  return value;
}

std::string read_secret_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) throw Error(fmt::format("the environment variable {} is not set", name));
  if (*value == '\0') throw Error(fmt::format("the environment variable {} is empty", name));
  const std::lock_guard lock(kept_variables_mutex);
  kept_variables().insert(name);
  return value;
}

std::vector<std::string> environment_for_secret_command() {
  std::vector<std::string> variables;
  const std::lock_guard lock(kept_variables_mutex);
  for (char** each = environ; *each != nullptr; ++each) {
    const std::string_view variable(*each);
    if (!kept_variables().contains(variable.substr(0, variable.find('=')))) variables.emplace_back(variable);
  }
  return variables;
}

}  // namespace rowcall
