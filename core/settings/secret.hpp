#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace rowcall {

constexpr std::string_view secret_mask = "[redacted]";

// A configured value that may be a credential. It cannot be printed by accident.
class Secret {
 public:
  Secret() = default;
  // `hidden` values are those from the environment or a file; they are registered with hide().
  Secret(std::string value, bool hidden);

  // Stands for one that was not read.
  static Secret withheld() { return {"", true}; }

  const std::string& reveal() const { return value_; }
  bool hidden() const { return hidden_; }
  // The value, or "[redacted]" if it is hidden.
  std::string shown() const;
  bool operator==(const Secret&) const = default;

 private:
  std::string value_;
  bool hidden_ = false;
};

// The value as it is, and as JSON and URLs may spell it.
std::vector<std::string> spellings_of(std::string_view value);

// Makes redact() remove this value from now on. For a password inside a URL, for example.
void hide(std::string_view value);

// Limits how long values are masked, since an agent that gets a new token every few minutes would otherwise
// search each line of its log for all that it has ever had.
class Hiding {
 public:
  Hiding() = default;
  Hiding(const Hiding&) = delete;
  ~Hiding();

  // What `work` registers with hide() on this thread is masked only as long as this exists.
  void collect(const std::function<void()>& work);

 private:
  std::vector<std::string> spellings_;
};

// What others say may quote a secret anywhere, so there each is masked, however short it is.
enum class WhoseWords { own, outside };

// The last line of defence, for messages from libraries and peers. Logs and saved errors pass through it.
// Hints do not: they are this program's own words, and masking one of those would give the secret away.
std::string redact(std::string_view text, WhoseWords whose = WhoseWords::own);

}  // namespace rowcall
