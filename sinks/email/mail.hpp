#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sinks/email/header.hpp"
#include "sinks/sink.hpp"
#include "sinks/try_body.hpp"

namespace rowcall::email {

struct Attachment {
  std::string filename;
  std::string content;
};

// The mail for one event, or for one batch.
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

  // Whether one mail stands for a batch. Its templates then read $Events.
  bool is_digest() const { return body_.is_batch(); }
  // Fills in a new message: with a Mail as its content, or else with its share of a digest. Throws Error.
  void render(Scope& scope, Message& message) const;
  // Throws Error.
  Mail digest_of(std::span<const Message> messages) const;

 private:
  struct AttachedColumn {
    std::string column;
    Template filename;
  };

  void read_attachment(Section& section, const Setting& item);
  Mail without_text(Scope& scope) const;

  std::optional<Template> from_;
  std::vector<Template> to_;
  std::vector<Template> cc_;
  std::vector<Template> bcc_;
  Template subject_;
  TryBody body_;
  bool has_text_ = false;
  std::optional<Template> html_;
  std::vector<AttachedColumn> attachments_;
};

}  // namespace rowcall::email
