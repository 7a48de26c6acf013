#include "sinks/email/smtp_dialogue.hpp"

#include <algorithm>

namespace rowcall::email {

void SmtpDialogue::note_command(std::string_view line) {
  has_quit_ = line.starts_with("QUIT");
  if (line.starts_with("EHLO ")) {
    // libcurl starts again by itself if a kept connection turns out to be dead.
    *this = {};
    has_greeted_ = true;
  } else if (line.starts_with("MAIL ")) {
    stage_ = Stage::sender;
    refusal_.clear();
  } else if (line.starts_with("RCPT ")) {
    stage_ = Stage::recipient;
    ++recipients_named_;
  } else if (line.starts_with("DATA\r")) {
    stage_ = Stage::content;
  }
}

void SmtpDialogue::note_reply(std::string_view line) {
  if (!has_quit_ && (line.starts_with('4') || line.starts_with('5'))) refusal_ = line;
}

std::string_view SmtpDialogue::detail() const {
  constexpr std::size_t start = std::string_view("452 4.").size();
  if (refusal_.size() <= start || refusal_[start - 1] != '.') return {};
  const std::string_view rest = std::string_view(refusal_).substr(start);
  return rest.substr(0, rest.find_first_not_of("0123456789."));
}

std::optional<std::size_t> SmtpDialogue::recipient_limit() const {
  if (stage_ != Stage::recipient || recipients_named_ < 2) return std::nullopt;
  // Older servers say 552 for this. Both codes also stand for a full mailbox, whose details start with 2.
  const bool is_limit =
      detail() == "5.3" || ((has_code("452") || has_code("552")) && !detail().starts_with("2."));
  return is_limit ? std::optional(recipients_named_ - 1) : std::nullopt;
}

std::optional<std::size_t> SmtpDialogue::refused_recipient() const {
  if (stage_ != Stage::recipient || refusal_.empty() || ends_session()) return std::nullopt;
  return recipients_named_ - 1;
}

// Later than that, the server may have taken the mail.
bool SmtpDialogue::broke_before_content() const {
  return refusal_.empty() && (stage_ == Stage::sender || stage_ == Stage::recipient);
}

bool SmtpDialogue::shows_outage() const {
  if (ends_session() || broke_before_content()) return true;
  if (!has_code("4")) return false;
  if (stage_ == Stage::sender) return true;
  if (detail().starts_with("2.")) return false;
  // No storage, no login for now, trouble in the mail system, or congestion.
  return has_code("452") || has_code("454") || detail().starts_with("3.") || detail() == "4.5";
}

bool SmtpDialogue::has_lost_kept_connection() const {
  return !has_greeted_ && stage_ != Stage::greeting && (has_code("421") || broke_before_content());
}

}  // namespace rowcall::email
