#include "sinks/email/mail.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/error.hpp"
#include "sinks/batch.hpp"

namespace rowcall::email {
namespace {

constexpr std::size_t longest_filename = 255;
constexpr std::size_t most_recipients = 1000;
constexpr std::string_view default_subject = "{{ $Event.job }}: {{ $Event.event }}";
constexpr std::string_view default_digest_subject =
    "{{ $Events[0].job }}: {{ $count($Events) }} event{{ $count($Events) = 1 ? '' : 's' }}";

std::optional<Template> read_template(Section& section, const Setting* written, bool is_digest) {
  if (written == nullptr) return std::nullopt;
  auto text = written->key == "html" ? section.code_template(*written) : section.text_template(*written);
  if (text) (is_digest ? refuse_one_event : refuse_all_events)(section, *written, text->holes());
  return text;
}

std::vector<Template> read_recipients(Section& section, std::string_view key, bool is_digest) {
  std::vector<Template> recipients;
  const Setting* written = section.get(key);
  if (written == nullptr) return recipients;
  for (const Setting& item : written->items()) {
    auto text = read_template(section, &item, is_digest);
    if (!text) continue;
    if (text->holes().empty() && !section.lacks_a_var(item)) {
      section.attempt(item, [&] {
        try {
          return Mailbox::parse_list(text->literals()[0]);
        } catch (const Error& error) {
          throw Error(error.reason(), "for the address in a column, write \"{{ column }}\"");
        }
      });
    }
    recipients.push_back(std::move(*text));
  }
  return recipients;
}

void add_mailboxes(const Json& value, std::vector<Mailbox>& mailboxes) {
  if (value.type() == Json::Type::array) {
    for (const Json& item : value.items()) add_mailboxes(item, mailboxes);
  } else {
    for (Mailbox& mailbox : Mailbox::parse_list(value.text())) mailboxes.push_back(std::move(mailbox));
  }
}

// A value may be a list only if it stands alone. Inside other text it is part of one mailbox, so that a comma
// in someone's name adds no recipient.
std::vector<Mailbox> render_recipients(const std::vector<Template>& recipients, Scope& scope) {
  std::vector<Mailbox> mailboxes;
  for (const Template& text : recipients) {
    if (text.is_lone_hole() || text.holes().empty()) {
      add_mailboxes(text.value(scope).value_or(Json()), mailboxes);
    } else {
      mailboxes.push_back(Mailbox::parse(text.render(scope, Escaping::none)));
    }
  }
  return mailboxes;
}

// "{{ a }}, {{ b }}" would read as one mailbox, and quietly lose a recipient if it ends in <...>.
bool joins_addresses(const Template& text) {
  if (text.holes().empty()) return false;
  std::string literal;
  for (const std::string& part : text.literals()) literal += part;
  return literal.find_first_of(",;") < literal.find('"');
}

std::string bytes_of(const Json& value, const std::string& column) {
  const std::string_view hex = value.type() == Json::Type::string ? value.as_string() : std::string_view();
  bool valid = hex.starts_with("\\x") && hex.size() % 2 == 0;
  std::string bytes;
  bytes.reserve(hex.size() / 2);
  for (std::size_t at = 2; valid && at < hex.size(); at += 2) {
    unsigned char byte = 0;
    valid = std::from_chars(&hex[at], &hex[at] + 2, byte, 16).ptr == &hex[at] + 2;
    bytes += static_cast<char>(byte);
  }
  if (!valid) throw Error(fmt::format("the attachment's column \"{}\" is not bytea", column));
  return bytes;
}

std::string filename_of(std::string name, const std::string& column) {
  std::ranges::replace_if(
      name, [](char c) { return c == '/' || c == '\\' || c == '\0'; }, '_');
  if (name.size() > longest_filename) {
    throw Error(fmt::format("the file name for \"{}\" is longer than {} bytes", column, longest_filename));
  }
  return name.empty() ? column : name;
}

}  // namespace

MailTemplate::MailTemplate(const SinkInput& input)
    : body_(input, TryBody::Joining::lines, input.settings.batch > 1) {
  Section& section = input.section;
  if (section.require("from")) from_ = read_template(section, section.get("from"), is_digest());
  if (from_ && from_->holes().empty() && !section.lacks_a_var(*section.get("from")))
    section.attempt(*section.get("from"), [&] { return Mailbox::parse(from_->literals()[0]); });

  bool has_recipient = false;
  for (auto [key, recipients] : {std::pair("to", &to_), std::pair("cc", &cc_), std::pair("bcc", &bcc_)}) {
    *recipients = read_recipients(section, key, is_digest());
    if (section.has(key) && !section.get(key)->items().empty()) has_recipient = true;
    if (std::ranges::any_of(*recipients, joins_addresses)) {
      section.error(key, fmt::format("{}: a string with a template is one recipient", key),
                    R"(write several as a list: ["{{ owner }}", "team@example.com"])");
    }
  }
  if (!has_recipient) section.error("to", "there is no recipient", "give to, cc or bcc");

  subject_ = read_template(section, section.get("subject"), is_digest())
                 .value_or(Template::parse(is_digest() ? default_digest_subject : default_subject));
  html_ = read_template(section, section.get("html"), is_digest());
  has_text_ = section.has("body") || section.has("envelope") || section.has("batch_body") || !html_;
  if (const Setting* attachments = section.get("attachments")) {
    if (is_digest()) {
      section.error(*attachments, "attachments: there is no one row to read in a batch",
                    "remove either attachments or batch");
    }
    for (const Setting& item : attachments->items()) read_attachment(section, item);
  }
}

void MailTemplate::read_attachment(Section& section, const Setting& item) {
  auto keys = section.nested(item);
  if (!keys) return;
  const auto column = keys->require("column") ? keys->text("column") : std::nullopt;
  const auto filename = keys->require("filename") ? keys->text_template("filename") : std::nullopt;
  keys->refuse_unknown_keys();
  if (!column || !filename) return;
  attachments_.push_back({*column, *filename});
  // `check` would take `data`, `config` and `trigger` for the event's parts of the same name.
  if (!reserved_name(*column)) section.note_name(*column, NameUse::Kind::bare, item);
  section.note_name(*column, NameUse::Kind::column, item);
}

void MailTemplate::render(Scope& scope, Message& message) const {
  if (is_digest()) return body_.render(scope, message);
  Mail mail = without_text(scope);
  if (has_text_) {
    body_.render(scope, message);
    mail.text = std::exchange(message.body, {});
  }
  message.content = std::move(mail);
}

Mail MailTemplate::digest_of(std::span<const Message> messages) const {
  Scope scope = TryBody::scope_of(messages);
  Mail mail = without_text(scope);
  if (has_text_) mail.text = body_.of(messages);
  return mail;
}

Mail MailTemplate::without_text(Scope& scope) const {
  Mail mail{Mailbox::parse(from_ ? from_->render(scope, Escaping::none) : ""), render_recipients(to_, scope),
            render_recipients(cc_, scope), render_recipients(bcc_, scope),
            subject_.render(scope, Escaping::header)};
  const std::size_t recipients = mail.to.size() + mail.cc.size() + mail.bcc.size();
  if (recipients == 0) throw Error("there is no recipient: to, cc and bcc are all empty for this row");
  if (recipients > most_recipients)
    throw Error(fmt::format("there are more than {} recipients", most_recipients));
  if (html_) mail.html = html_->render(scope, Escaping::html);
  for (const auto& [column, filename] : attachments_) {
    const Json* value = scope.trigger_data().find(column);
    if (value == nullptr) throw Error(fmt::format("the row has no column \"{}\" to attach", column));
    if (value->is_null()) continue;
    mail.attachments.push_back(
        {filename_of(filename.render(scope, Escaping::none), column), bytes_of(*value, column)});
  }
  return mail;
}

}  // namespace rowcall::email
