#pragma once

#include <atomic>
#include <future>
#include <mutex>
#include <optional>
#include <string>

#include "sinks/curl/transfer.hpp"
#include "sinks/http/response_rules.hpp"

// OAuth 2.0 client credentials: RFC 6749, section 4.4.
namespace rowcall::http_client {

struct OAuthSettings {
  // Nothing without `oauth2`. The token server is reached with the sink's TLS settings. Problems go to the
  // section.
  static std::optional<OAuthSettings> read(Section& section, const curl::Target& sink);

  std::string description() const;

  curl::Target target;
  bool uses_tls = false;
  Secret client_id;
  Secret client_secret;
  std::string scope;
  std::vector<std::pair<std::string, Secret>> form;  // Further fields.
};

// What came of asking for a token.
struct Grant {
  std::string token;  // Empty if there is none.
  std::optional<Time> renew_at;
  Outcome refusal;  // Without a token, the outcome of the tries that waited for it: always unreachable.

  // Reads the response to a request that was made at `asked`.
  static Grant from(const Response& response, Time asked);
};

// The token of one sink, for all its jobs. At most one request for it is under way, on a thread of its own,
// so that no job stops serving its requests in flight. Thread-safe.
class TokenSource {
 public:
  // `settings` must outlive it.
  explicit TokenSource(const OAuthSettings& settings) : settings_(settings) {}

  // The current token, or the request for a new one if that is due or the receiver has `refused` it.
  std::shared_future<Grant> grant(const Grant* refused = nullptr);

 private:
  struct Answer {
    Grant grant;
    bool may_want_other_login = false;
    bool names_error = false;
  };

  Grant fetch();
  Answer ask(bool credentials_in_body, Duration timeout) const;

  const OAuthSettings& settings_;
  std::atomic<bool> credentials_in_body_ = false;
  std::mutex mutex_;
  std::shared_future<Grant> current_;  // Last, since its end waits for a request that is under way.
};

}  // namespace rowcall::http_client
