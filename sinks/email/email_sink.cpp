#include <fmt/core.h>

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

class EmailSink final : public Sink {
 public:
  explicit EmailSink(const SinkInput& input) : settings_(input.settings), server_(input), mail_(input) {}

  Traits traits() const override { return {}; }

  void render(Scope& scope, Message& message) const override { message.content = mail_.render(scope); }

  std::unique_ptr<Channel> open(SinkHost& host) const override {
    return channel_of(settings_.concurrency, [this, &host] {
      return std::make_unique<email::Smtp>(server_, settings_.name, &host);
    });
  }

  std::string preview(const Message& message, SinkHost& /*host*/) const override {
    const auto& mail = std::any_cast<const email::Mail&>(message.content);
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

}  // namespace

std::unique_ptr<Sink> parse_email_sink(const SinkInput& input) {
  return std::make_unique<EmailSink>(input);
}

}  // namespace rowcall
