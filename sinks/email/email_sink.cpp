#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "sinks/batch.hpp"
#include "sinks/email/mail.hpp"
#include "sinks/email/smtp.hpp"
#include "sinks/registry.hpp"
#include "sinks/sender.hpp"

namespace rowcall {
namespace {

std::string people_line(std::string_view label, const std::vector<email::Mailbox>& mailboxes) {
  std::string line;
  for (const auto& [name, address] : mailboxes) {
    line += line.empty() ? fmt::format("{}: ", label) : ", ";
    line += name.empty() ? address : fmt::format("{} <{}>", name, address);
  }
  return line.empty() ? line : line + '\n';
}

// A try is one mail: an event's, or the digest of a batch.
class MailSender final : public Sender {
 public:
  MailSender(const email::MailTemplate& mail, const email::SmtpSettings& server, std::string_view sink,
             SinkHost& host)
      : mail_(mail), smtp_(server, sink, &host) {}

  std::vector<Outcome> send(std::span<const Message> messages) override {
    if (!mail_.is_digest())
      return {smtp_.send(std::any_cast<const email::Mail&>(messages[0].content), messages)};
    email::Mail digest;
    try {
      digest = mail_.digest_of(messages);
    } catch (const Error& error) {
      return outcome_for_each(messages, Outcome::failed_together(error.reason()));
    }
    return outcome_for_each(messages, smtp_.send(digest, messages));
  }

 private:
  const email::MailTemplate& mail_;
  email::Smtp smtp_;
};

class EmailSink final : public Sink {
 public:
  explicit EmailSink(const SinkInput& input) : settings_(input.settings), server_(input), mail_(input) {}

  Traits traits() const override { return {settings_.batch}; }

  void render(Scope& scope, Message& message) const override { mail_.render(scope, message); }

  std::unique_ptr<Channel> open(SinkHost& host) const override {
    return channel_of(settings_.concurrency, [this, &host] {
      return std::make_unique<MailSender>(mail_, server_, settings_.name, host);
    });
  }

  std::string preview(const Message& message, SinkHost& /*host*/) const override {
    const email::Mail mail =
        mail_.is_digest() ? mail_.digest_of({&message, 1}) : std::any_cast<email::Mail>(message.content);
    std::string text = people_line("From", {mail.from}) + people_line("To", mail.to) +
                       people_line("Cc", mail.cc) + people_line("Bcc", mail.bcc) + "Subject: " + mail.subject;
    for (const auto& [filename, content] : mail.attachments) {
      text += fmt::format("\nAttachment: {} ({} bytes)", filename, content.size());
    }
    for (const auto* part : {&mail.text, &mail.html}) {
      if (*part) text += "\n\n" + part->value_or("");
    }
    return text;
  }

  std::vector<Problem> check() const override {
    const auto fault = email::Smtp(server_, settings_.name, nullptr).probe();
    if (!fault) return {};
    return {problem_of(settings_, Error("cannot connect: " + *fault))};
  }

 private:
  SinkSettings settings_;
  email::SmtpSettings server_;
  email::MailTemplate mail_;
};

// clang-format off
SettingKeys email_keys() {
  using namespace forms;
  const SettingForm recipients = one_or_more(text());
  const SettingForm attachment = table({
      {"column", text(), "A bytea column.", required},
      {"filename", text(), "A template.", required}});
  return {
      {"url", secret(),
       "`smtp://host[:25]` or `smtps://host[:465]`; may be a secret. A path sets the name for `EHLO`, which "
       "is otherwise the host's.", required},
      {"username", secret(), "The login; each may be a secret."},
      {"password", secret(), "The login; each may be a secret."},
      {"ca_file", text(),
       "A PEM file of the only authorities to trust. Default: the system's authorities."},
      {"from", text(), "`address` or `Name <address>`.", required},
      {"to", recipients, "A recipient, or a list of them. One is required."},
      {"cc", recipients, "A recipient, or a list of them. One is required."},
      {"bcc", recipients, "A recipient, or a list of them. One is required."},
      {"subject", text(),
       "A line break in a value becomes a space. Default: the job, and the kind or number of events."},
      {"html", text(), "Values in it are escaped. With `body` too, the reader's program chooses."},
      {"attachments", one_or_more(attachment),
       "`[{ column = \"pdf\", filename = \"invoice-{{ id }}.pdf\" }]`. The column must be `bytea`, and NULL "
       "attaches nothing. The name may have 255 bytes, and its extension sets the content type."}};
}
// clang-format on

}  // namespace

SinkType email_sink_type() {
  return {.parse = make_sink<EmailSink>,
          .keys = email_keys(),
          .format = BodyFormat::text,
          .takes_batch = true,
          .replaces_body = "html"};
}

}  // namespace rowcall
