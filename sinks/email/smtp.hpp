#pragma once

#include <optional>
#include <string>

#include "sinks/curl/transfer.hpp"
#include "sinks/email/mail.hpp"

namespace rowcall::email {

// The keys of an email sink that say how to reach the server.
struct SmtpSettings {
  // Problems go to the section.
  explicit SmtpSettings(const SinkInput& input);

  curl::Target target;
  std::optional<Secret> username;
  std::optional<Secret> password;
  curl_usessl starttls = CURLUSESSL_ALL;
};

// A connection that is made when needed, and kept between mails.
class Smtp {
 public:
  // `server` must outlive it.
  explicit Smtp(const SmtpSettings& server);

  // `id` is the Message-ID up to the sender's domain.
  Outcome send(const Mail& mail, const std::string& id);
  // Connects and logs in. Gives the reason if that fails.
  std::optional<std::string> probe();

 private:
  static std::size_t on_reply(char* data, std::size_t one, std::size_t size, void* self);

  std::string error_reply_;  // The server's last error reply, which the reply to QUIT does not replace.
  curl::Transfer transfer_;
};

}  // namespace rowcall::email
