#pragma once

#include <optional>
#include <string>

#include "sinks/broker/deadline.hpp"
#include "sinks/curl/transfer.hpp"
#include "sinks/email/mail.hpp"
#include "sinks/email/smtp_dialogue.hpp"
#include "sinks/sender.hpp"

namespace rowcall::email {

// The keys of an email sink that say how to reach the server.
struct SmtpSettings {
  // Problems go to the section.
  explicit SmtpSettings(const SinkInput& input);

  curl::Target target;
  std::optional<Secret> username;
  std::optional<Secret> password;
  long starttls = CURLUSESSL_ALL;
};

// A connection that is made when needed, and kept between mails.
//
// A mail goes out in several transactions if the server limits the recipients of one. Those who have it are
// then remembered until all do, so that a later try sends them no second copy.
class Smtp final : public Sender {
 public:
  // `server` and `host` must outlive it. The host may be null for probe() alone.
  Smtp(const SmtpSettings& server, std::string_view sink, SinkHost* host);

  // Takes one message, whose content is a Mail.
  std::vector<Outcome> send(std::span<const Message> messages) override;
  // Connects and logs in. Gives the reason if that fails.
  std::optional<Reason> probe();

 private:
  static int on_traffic(CURL* handle, curl_infotype type, char* data, std::size_t size, void* self);

  Outcome transact(const Mail& mail, std::span<const std::string> recipients, Deadline deadline);

  std::string sink_;  // The sink's name, percent-encoded.
  SinkHost* host_;
  Duration timeout_;
  SmtpDialogue dialogue_;
  curl::Transfer transfer_;
};

}  // namespace rowcall::email
