#include "sinks/email/smtp.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <array>
#include <ctime>
#include <filesystem>
#include <utility>

#include "core/error.hpp"
#include "core/expr/percent.hpp"
#include "sinks/curl/url.hpp"
#include "sinks/excerpt.hpp"

namespace rowcall::email {
namespace {

using Mime = Handle<curl_mime, curl_mime_free>;

bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "[::1]" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

void require(CURLcode code) {
  if (code != CURLE_OK) throw Error(fmt::format("cannot build the mail: {}", curl_easy_strerror(code)));
}

std::string with_crlf(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\n' && (at == 0 || text[at - 1] != '\r')) result += '\r';
    result += text[at];
  }
  return result;
}

void add_text(curl_mime* mime, const std::optional<std::string>& text, const char* type) {
  if (!text) return;
  const std::string content = with_crlf(*text);
  curl_mimepart* part = curl_mime_addpart(mime);
  require(curl_mime_data(part, content.data(), content.size()));
  require(curl_mime_type(part, type));
  require(curl_mime_encoder(part, "quoted-printable"));
}

const char* content_type_of(const std::string& filename) {
  constexpr std::array<std::pair<const char*, const char*>, 10> types{{
      {".csv", "text/csv"},
      {".gif", "image/gif"},
      {".ics", "text/calendar"},
      {".jpeg", "image/jpeg"},
      {".jpg", "image/jpeg"},
      {".pdf", "application/pdf"},
      {".png", "image/png"},
      {".txt", "text/plain"},
      {".xml", "application/xml"},
      {".zip", "application/zip"},
  }};
  const auto extension = std::filesystem::path(filename).extension();
  for (const auto& [known, type] : types) {
    if (curl_strequal(extension.c_str(), known) != 0) return type;
  }
  return "application/octet-stream";
}

void add_attachment(curl_mime* mime, const Attachment& attachment) {
  curl_mimepart* part = curl_mime_addpart(mime);
  require(curl_mime_data(part, attachment.content.data(), attachment.content.size()));
  require(curl_mime_encoder(part, "base64"));
  // Left to itself, libcurl calls an unknown file text, and cannot write a name that is not ASCII.
  require(curl_mime_type(part, content_type_of(attachment.filename)));
  require(
      curl_mime_headers(part, curl_slist_append(nullptr, attachment_header(attachment.filename).c_str()), 1));
}

Mime content_of(const Mail& mail, CURL* handle) {
  Mime whole(curl_mime_init(handle));
  curl_mime* texts = whole.get();
  if (mail.text && mail.html) {
    curl_mimepart* part = curl_mime_addpart(whole.get());
    texts = curl_mime_init(handle);
    require(curl_mime_subparts(part, texts));
    require(curl_mime_type(part, "multipart/alternative"));
  }
  add_text(texts, mail.text, "text/plain; charset=utf-8");
  add_text(texts, mail.html, "text/html; charset=utf-8");
  for (const Attachment& attachment : mail.attachments) add_attachment(whole.get(), attachment);
  return whole;
}

std::string date_header() {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now());
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "Date: %a, %d %b %Y %H:%M:%S +0000", &parts)};
}

// `id` is the Message-ID up to the sender's domain.
curl::List headers_of(const Mail& mail, const std::string& id) {
  curl::List headers;
  headers.add(date_header());
  headers.add(address_header("From", {mail.from}));
  if (!mail.to.empty()) headers.add(address_header("To", mail.to));
  if (!mail.cc.empty()) headers.add(address_header("Cc", mail.cc));
  if (mail.to.empty() && mail.cc.empty()) headers.add(address_header("To", {mail.from}));
  headers.add(text_header("Subject", mail.subject));
  headers.add(
      fmt::format("Message-ID: <{}.{}>", id, mail.from.address.substr(mail.from.address.find('@') + 1)));
  headers.add("Auto-Submitted: auto-generated");  // Keeps out-of-office replies away.
  return headers;
}

// libcurl keeps a connection on which the answer to a mail never came, and would take a late one for the
// answer to its next command.
void hang_up(CURL* handle) {
  curl_socket_t socket = CURL_SOCKET_BAD;
  curl_easy_getinfo(handle, CURLINFO_ACTIVESOCKET, &socket);
  if (socket != CURL_SOCKET_BAD) ::shutdown(socket, SHUT_RDWR);
}

}  // namespace

SmtpSettings::SmtpSettings(const SinkInput& input) {
  Section& section = input.section;
  target.timeout = input.settings.timeout;
  target.ca_file = section.path("ca_file").value_or("");
  username = section.secret("username");
  password = section.secret("password");
  if (password) hide(password->reveal());
  if (section.has("username")) section.require("password");
  if (section.has("password")) section.require("username");

  if (!section.require("url", "for example, url = \"smtp://mail.example.com:587\"")) return;
  const auto url = section.secret("url");
  if (!url) return;
  target.url = *url;
  const auto parts = section.attempt(*section.get("url"), [&] {
    if (url->reveal().find("{{") != std::string::npos) throw Error("a template cannot pick the server");
    return curl::Url::parse(url->reveal(), "smtp");
  });
  if (!parts || parts->scheme == "smtps" || parts->has_login || username || !target.ca_file.empty()) return;
  // A local relay usually offers a certificate that nobody signed, and the mail does not leave the host.
  starttls = is_loopback(parts->host) ? CURLUSESSL_NONE : CURLUSESSL_TRY;
}

Smtp::Smtp(const SmtpSettings& server, std::string_view sink) : transfer_(server.target) {
  append_percent_encoded(sink_, sink);
  transfer_.set(CURLOPT_USE_SSL, static_cast<long>(server.starttls));
  // This also bounds the wait for the answer to QUIT.
  transfer_.set(CURLOPT_SERVER_RESPONSE_TIMEOUT,
                static_cast<long>(std::chrono::ceil<std::chrono::seconds>(server.target.timeout).count()));
  transfer_.set(CURLOPT_HEADERFUNCTION, &on_reply);
  transfer_.set(CURLOPT_HEADERDATA, this);
  if (server.username && server.password) {
    transfer_.set(CURLOPT_USERNAME, server.username->reveal().c_str());
    transfer_.set(CURLOPT_PASSWORD, server.password->reveal().c_str());
  }
}

std::size_t Smtp::on_reply(char* data, std::size_t /*one*/, std::size_t size, void* self) {
  if (size > 0 && (data[0] == '4' || data[0] == '5'))
    static_cast<Smtp*>(self)->error_reply_.assign(data, size);
  return size;
}

std::vector<Outcome> Smtp::send(std::span<const Message> messages) {
  const auto& mail = std::any_cast<const Mail&>(messages[0].content);
  curl::List recipients;
  for (const auto* mailboxes : {&mail.to, &mail.cc, &mail.bcc}) {
    for (const Mailbox& mailbox : *mailboxes) recipients.add("<" + mailbox.address + ">");
  }
  // Mailboxes drop a repeated Message-ID, so two sinks must not share one.
  const curl::List headers = headers_of(mail, messages[0].event->id.text() + "@" + sink_);
  const Mime content = content_of(mail, transfer_.handle());
  transfer_.set(CURLOPT_MAIL_FROM, ("<" + mail.from.address + ">").c_str());
  transfer_.set(CURLOPT_MAIL_RCPT, recipients.get());
  transfer_.set(CURLOPT_HTTPHEADER, headers.get());
  transfer_.set(CURLOPT_MIMEPOST, content.get());

  transfer_.begin();
  error_reply_.clear();
  const CURLcode code = curl_easy_perform(transfer_.handle());
  if (code == CURLE_OK) return {Outcome::delivered()};
  if (code == CURLE_OPERATION_TIMEDOUT) hang_up(transfer_.handle());
  Outcome outcome = transfer_.outcome_of(code);
  if (!error_reply_.empty() && outcome.kind == Outcome::Kind::failed)
    outcome.reason = "the server refused the mail";
  outcome.reason = with_detail(std::move(outcome.reason), excerpt(error_reply_, Keep::start));
  return {outcome};
}

std::optional<std::string> Smtp::probe() {
  const auto fault = transfer_.probe();
  if (!fault) return std::nullopt;
  return with_detail(*fault, excerpt(error_reply_, Keep::start));
}

}  // namespace rowcall::email
