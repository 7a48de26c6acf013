#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sinks/email/header.hpp"
#include "sinks/sink.hpp"

namespace rowcall::email {

struct Attachment {
  std::string filename;
  std::string content;
};

// One event's mail.
struct Mail {
  Mailbox from;
  std::vector<Mailbox> to;
  std::vector<Mailbox> cc;
  std::vector<Mailbox> bcc;
  std::string subject;
  std::optional<std::string> text;
  std::optional<std::string> html;
  std::vector<Attachment> attachments;
};

// The keys of an email sink that say what the mail holds.
class MailTemplate {
 public:
  // Problems go to the section.
  explicit MailTemplate(const SinkInput& input);

  // Throws Error.
  Mail render(Scope& scope) const;

 private:
  struct AttachedColumn {
    std::string column;
    Template filename;
  };

  void read_attachment(Section& section, const Setting& item);

  std::optional<Template> from_;
  std::vector<Template> to_;
  std::vector<Template> cc_;
  std::vector<Template> bcc_;
  Template subject_;
  std::optional<Body> text_;
  std::optional<Template> html_;
  std::vector<AttachedColumn> attachments_;
};

}  // namespace rowcall::email
