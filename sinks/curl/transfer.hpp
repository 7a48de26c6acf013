#pragma once

#include <curl/curl.h>

#include <array>
#include <optional>
#include <string>

#include "core/handle.hpp"
#include "sinks/sink.hpp"

// What the http and email sinks share of libcurl.
namespace rowcall::curl {

// Needed once before any other use of libcurl; transfers see to it themselves.
void initialize();

class List {
 public:
  void add(const std::string& item);
  curl_slist* get() const { return list_.get(); }

 private:
  Handle<curl_slist, curl_slist_free_all> list_;
};

struct Target {
  Secret url;
  std::string ca_file;  // Empty: the system's authorities.
  Duration timeout{};
};

// An easy handle, for one request after another. It always verifies TLS.
class Transfer {
 public:
  // `target` must outlive it. Throws Error.
  explicit Transfer(const Target& target);
  Transfer(const Transfer&) = delete;

  CURL* handle() const { return easy_.get(); }

  template <typename Value>
  void set(CURLoption option, Value value) {
    require(curl_easy_setopt(easy_.get(), option, value));
  }

  // Forgets how the last request went.
  void begin();
  // The outcome of a request that ended with this error.
  Outcome outcome_of(CURLcode code) const;
  // Connects, with TLS and login, but sends no request. Gives the reason if that fails.
  std::optional<std::string> probe();

 private:
  static void require(CURLcode code);
  static int on_connected(void* self, char*, char*, int, int);
  std::string describe(CURLcode code) const;

  const Target& target_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  bool connected_ = false;
  bool probing_ = false;
  Handle<CURL, curl_easy_cleanup> easy_;  // Last, since its clean-up may still write an error.
};

}  // namespace rowcall::curl
