#pragma once

#include <optional>
#include <string>

#include "sinks/broker/deadline.hpp"
#include "sinks/curl/transfer.hpp"
#include "sinks/email/mail.hpp"
#include "sinks/email/smtp_dialogue.hpp"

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
// A mail goes out in several transactions if the server limits the recipients of one, and without those whom
// it refuses. Those who have it are remembered for each event until all do, so that a later try sends them no
// second copy.
class Smtp {
 public:
  // `server` and `host` must outlive it. The host may be null for probe() alone.
  Smtp(const SmtpSettings& server, std::string_view sink, SinkHost* host);

  // The mail stands for these events.
  Outcome send(const Mail& mail, std::span<const Message> messages);
  // Connects and logs in. Gives the reason if that fails.
  std::optional<Reason> probe();

 private:
  static int on_traffic(CURL* handle, curl_infotype type, char* data, std::size_t size, void* self);

  Outcome send_to(const Mail& mail, std::vector<std::string> left,
                  const std::function<void(std::span<const std::string>)>& note_served);
  Outcome transact(const Mail& mail, std::span<const std::string> recipients, Deadline deadline);

  std::string sink_;  // The sink's name, percent-encoded.
  SinkHost* host_;
  Duration timeout_;
  SmtpDialogue dialogue_;
  curl::Transfer transfer_;
};

}  // namespace rowcall::email
