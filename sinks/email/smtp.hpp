#pragma once

#include <optional>
#include <string>

#include "sinks/curl/transfer.hpp"
#include "sinks/email/mail.hpp"
#include "sinks/sender.hpp"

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
class Smtp final : public Sender {
 public:
  // `server` must outlive it.
  Smtp(const SmtpSettings& server, std::string_view sink);

  // Takes one message, whose content is a Mail.
  std::vector<Outcome> send(std::span<const Message> messages) override;
  // Connects and logs in. Gives the reason if that fails.
  std::optional<std::string> probe();

 private:
  static std::size_t on_reply(char* data, std::size_t one, std::size_t size, void* self);

  std::string sink_;         // The sink's name, percent-encoded.
  std::string error_reply_;  // The server's last error reply, which the reply to QUIT does not replace.
  curl::Transfer transfer_;
};

}  // namespace rowcall::email
