#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace rowcall::email {

// Follows the commands and replies of one attempt to hand over a mail, and tells why it failed. The meanings
// are those of RFC 5321, and of RFC 3463 for enhanced codes such as 4.5.3.
class SmtpDialogue {
 public:
  void note_command(std::string_view line);
  void note_reply(std::string_view line);

  // The server's last error reply, other than to QUIT. Empty if there was none.
  const std::string& refusal() const { return refusal_; }
  // How many recipients the server took, if it then said that it takes no more in one transaction.
  std::optional<std::size_t> recipient_limit() const;
  // The place of the recipient whom the server refused, unless it thereby ended the whole session.
  std::optional<std::size_t> refused_recipient() const;
  bool finds_too_large() const { return stage_ != Stage::recipient && has_code("552"); }
  // Whether the trouble seems to be the server's, and not that of this mail or of a mailbox.
  bool shows_outage() const;
  // Whether the server has ended a connection from an earlier mail, so that a new one may work at once.
  bool has_lost_kept_connection() const;

 private:
  enum class Stage { greeting, sender, recipient, content };

  bool has_code(std::string_view code) const { return refusal_.starts_with(code); }
  // The service is closing, or wants a login.
  bool ends_session() const { return has_code("421") || has_code("530"); }
  // The enhanced code without its class, such as "5.3"; empty if there is none.
  std::string_view detail() const;
  bool broke_before_content() const;

  Stage stage_ = Stage::greeting;
  bool has_greeted_ = false;
  bool has_quit_ = false;
  std::size_t recipients_named_ = 0;
  std::string refusal_;
};

}  // namespace rowcall::email
