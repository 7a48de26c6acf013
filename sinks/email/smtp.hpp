#pragma once

#include <optional>
#include <string>

#include "sinks/curl/transfer.hpp"
#include "sinks/email/mail.hpp"

namespace rowcall::email {

// The keys of an email sink that say how to reach the server.
struct Server {
  // Problems go to the section.
  explicit Server(const SinkInput& input);

  curl::Peer peer;
  std::optional<Secret> username;
  std::optional<Secret> password;
  curl_usessl starttls = CURLUSESSL_ALL;
};

// A connection that is made when needed, and kept between mails.
class Smtp {
 public:
  // `server` must outlive it.
  explicit Smtp(const Server& server);

  // `id` is the Message-ID up to the sender's domain.
  Outcome send(const Mail& mail, const std::string& id);
  // Connects and logs in. Gives the reason if that fails.
  std::optional<std::string> probe();

 private:
  static std::size_t on_reply(char* data, std::size_t one, std::size_t size, void* self);

  std::string refusal_;  // The server's last word against us. It outlives the connection's goodbye.
  curl::Transfer transfer_;
};

}  // namespace rowcall::email
