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

// A certificate or a key: the name of its file, or its text from a secret.
struct Pem {
  std::string path;
  Secret text;
};

struct Target {
  Secret url;
  std::string ca_file;  // Empty: the system's authorities.
  Duration timeout{};
  Pem client_cert;
  Pem client_key;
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
  // Of the response, or zero before there is one.
  long status() const;
  // The pause that an HTTP response asks for, in seconds or with a date.
  std::optional<Duration> retry_after() const;
  // An error in words, which hold no part of a secret URL.
  Reason describe(CURLcode code) const;
  // The outcome of a request that ended with this error.
  Outcome outcome_of(CURLcode code) const;
  // Connects, with TLS and login, but sends no request. Gives the reason if that fails.
  std::optional<Reason> probe();

 private:
  static void require(CURLcode code);
  static curl_socket_t open_socket(void* self, curlsocktype, curl_sockaddr* address);
  static int on_connected(void* self, char*, char*, int, int);
  bool was_certificate_rejected() const;
  void set_pem(const Pem& pem, CURLoption as_path, CURLoption as_text);

  const Target& target_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  int socket_error_ = 0;
  bool connected_ = false;
  bool probing_ = false;
  Handle<CURL, curl_easy_cleanup> easy_;  // Last, since its clean-up may still write an error.
};

}  // namespace rowcall::curl
