#include "sinks/email/smtp.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>
#include <utility>

#include "core/error.hpp"
#include "core/percent.hpp"
#include "core/sha256.hpp"
#include "sinks/batch.hpp"
#include "sinks/curl/url.hpp"
#include "sinks/excerpt.hpp"

namespace rowcall::email {
namespace {

using Mime = Handle<curl_mime, curl_mime_free>;

// Each refusal ends the transaction, and those before it are named again. RFC 5321 has every server take so
// many.
constexpr std::size_t most_named_again = 100;
// Past this, replies that tell of the server's trouble are not put down to single recipients.
constexpr int most_troubled_recipients = 3;
constexpr std::size_t most_refusals_shown = 20;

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

// RFC 5321 asks for a fully qualified name, or else for an address in brackets.
std::string own_full_name() {
  std::array<char, NI_MAXHOST> text{};
  ::gethostname(text.data(), text.size() - 1);
  const auto is_full = [](std::string_view name) { return name.find('.') != std::string_view::npos; };
  if (is_full(text.data())) return text.data();
  const addrinfo hints{.ai_flags = AI_CANONNAME, .ai_family = AF_INET};
  addrinfo* found = nullptr;
  if (::getaddrinfo(text.data(), nullptr, &hints, &found) != 0) return "[127.0.0.1]";
  const Handle<addrinfo, ::freeaddrinfo> own(found);
  if (own->ai_canonname != nullptr && is_full(own->ai_canonname)) return own->ai_canonname;
  ::getnameinfo(own->ai_addr, own->ai_addrlen, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return fmt::format("[{}]", text.data());
}

// libcurl greets with the URL's path, and without one cuts the host's name at its first dot.
std::string with_own_name(const std::string& url) {
  const Handle<CURLU, curl_url_cleanup> parts(curl_url());
  curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0);
  if (curl::part_of(parts.get(), CURLUPART_PATH, 0) != "/") return url;
  static const std::string name = own_full_name();
  std::string path = "/";
  append_percent_encoded(path, name);
  curl_url_set(parts.get(), CURLUPART_PATH, path.c_str(), 0);
  return curl::part_of(parts.get(), CURLUPART_URL, 0).value_or(url);
}

const char* refusal_sentence(bool is_outage) {
  return is_outage ? "the server takes no mail now" : "the server refused the mail";
}

// The sentence gets the reply's code alone, since its text often names a recipient.
Reason with_refusal(const Reason& reason, std::string_view reply) {
  Reason quoted = with_excerpt(reason, reply);
  if (!reply.empty())
    quoted.sentence +=
        fmt::format(": {}", reply.substr(0, std::min<std::size_t>(reply.find_first_not_of("0123456789"), 3)));
  return quoted;
}

std::vector<std::string> recipients_of(const Mail& mail) {
  std::vector<std::string> recipients;
  for (const auto* mailboxes : {&mail.to, &mail.cc, &mail.bcc}) {
    for (const Mailbox& mailbox : *mailboxes) recipients.push_back("<" + mailbox.address + ">");
  }
  return recipients;
}

// Each item is a reply with its recipient.
OutsideWords naming_refusals(const std::string& own, std::span<const std::string> refusals) {
  const std::size_t shown = std::min(refusals.size(), most_refusals_shown);
  return OutsideWords(
      fmt::format("{}: {}{}", own, fmt::join(refusals.first(shown), "; "),
                  shown < refusals.size() ? fmt::format("; and {} more", refusals.size() - shown) : ""));
}

}  // namespace

SmtpSettings::SmtpSettings(const SinkInput& input) {
  Section& section = input.section;
  target.timeout = input.settings.timeout;
  target.ca_file = section.input_file("ca_file").value_or("");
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

Smtp::Smtp(const SmtpSettings& server, std::string_view sink, SinkHost* host)
    : host_(host), timeout_(server.target.timeout), transfer_(server.target) {
  append_percent_encoded(sink_, sink);
  transfer_.set(CURLOPT_URL, with_own_name(server.target.url.reveal()).c_str());
  transfer_.set(CURLOPT_USE_SSL, server.starttls);
  // This also bounds the wait for the answer to QUIT.
  transfer_.set(CURLOPT_SERVER_RESPONSE_TIMEOUT,
                static_cast<long>(std::chrono::ceil<std::chrono::seconds>(server.target.timeout).count()));
  // Only the trace shows which command a reply belongs to. Nothing of it is printed.
  transfer_.set(CURLOPT_DEBUGFUNCTION, &on_traffic);
  transfer_.set(CURLOPT_DEBUGDATA, this);
  transfer_.set(CURLOPT_VERBOSE, 1L);
  if (server.username && server.password) {
    transfer_.set(CURLOPT_USERNAME, server.username->reveal().c_str());
    transfer_.set(CURLOPT_PASSWORD, server.password->reveal().c_str());
  }
}

int Smtp::on_traffic(CURL* /*handle*/, curl_infotype type, char* data, std::size_t size, void* self) {
  SmtpDialogue& dialogue = static_cast<Smtp*>(self)->dialogue_;
  if (type == CURLINFO_HEADER_OUT) dialogue.note_command({data, size});
  if (type == CURLINFO_HEADER_IN) dialogue.note_reply({data, size});
  return 0;
}

Outcome Smtp::send(const Mail& mail, std::span<const Message> messages) {
  std::vector<std::string> keys;
  keys.reserve(messages.size());
  for (const Message& message : messages) keys.push_back("served/" + message.event->id.text());
  const std::vector<std::optional<std::string>> recalled = host_->recall(keys);
  if (std::ranges::count(recalled, recalled[0]) < std::ssize(recalled))
    return Outcome::failed_together("some recipients already have a part of this batch");
  std::optional<std::string> served = recalled[0];
  const auto remember = [&] {
    std::vector<SinkHost::Entry> entries;
    entries.reserve(keys.size());
    for (const std::string& key : keys) entries.emplace_back(key, served);
    host_->remember(entries);
  };

  // Mailboxes drop a repeated Message-ID, so two sinks must not share one, nor two batches of other events.
  const std::string id = id_of(messages);
  const curl::List headers = headers_of(mail, fmt::format("evt{}@{}", id.substr(id.find('_')), sink_));
  transfer_.set(CURLOPT_HTTPHEADER, headers.get());
  std::vector<std::string> left = recipients_of(mail);
  // What is saved outlasts a discarded run, so it holds no address.
  const auto mark_of = [](const std::string& recipient) {
    return sha256_in_hex(recipient).substr(0, 24) + ' ';
  };
  std::erase_if(left, [&](const std::string& each) {
    // A state from 0.2.0 has the address itself.
    return served &&
           (served->find(mark_of(each)) != std::string::npos || served->find(each) != std::string::npos);
  });
  Outcome outcome = send_to(mail, std::move(left), [&](std::span<const std::string> group) {
    std::string marks = served.value_or("");
    for (const std::string& each : group) marks += mark_of(each);
    served = std::move(marks);
    remember();
  });
  if (outcome.kind == Outcome::Kind::delivered && std::exchange(served, std::nullopt)) remember();
  return outcome;
}

// `note_served` gets those who have the mail while others do not.
Outcome Smtp::send_to(const Mail& mail, std::vector<std::string> left,
                      const std::function<void(std::span<const std::string>)>& note_served) {
  const Deadline deadline(timeout_);
  Outcome result;
  std::vector<std::string> refusals;
  int troubled = 0;
  bool has_served = false;
  for (std::size_t most = left.size(); !left.empty();) {
    const auto group = std::span(left).first(std::min(most, left.size()));
    Outcome outcome = transact(mail, group, deadline);
    const std::optional<std::size_t> refused = dialogue_.refused_recipient();
    if (outcome.kind == Outcome::Kind::delivered) {
      if (group.size() < left.size() || !refusals.empty()) note_served(group);
      left.erase(left.begin(), left.begin() + std::ssize(group));
      has_served = true;
    } else if (const auto limit = dialogue_.recipient_limit()) {
      most = *limit;
    } else if (refused && (!outcome.pauses_sink() || ++troubled <= most_troubled_recipients)) {
      refusals.push_back(
          fmt::format("{} (for {})", excerpt(dialogue_.refusal()).reveal(), left.at(*refused)));
      left.erase(left.begin() + static_cast<std::ptrdiff_t>(*refused));
      most = std::min(most, most_named_again);
      result = std::move(outcome);
    } else if (!dialogue_.has_lost_kept_connection() || deadline.passed()) {
      return outcome;
    }
  }
  if (refusals.empty()) return result;
  // A server that has just taken the mail has no outage.
  if (has_served) result.kind = Outcome::Kind::failed;
  const std::string own =
      has_served ? fmt::format("the server refused the mail for {} of its recipients", refusals.size())
                 : refusal_sentence(result.pauses_sink());
  result.reason = {with_refusal(own, refusals.back()).sentence, naming_refusals(own, refusals)};
  return result;
}

Outcome Smtp::transact(const Mail& mail, std::span<const std::string> recipients, Deadline deadline) {
  dialogue_ = {};
  curl::List list;
  for (const std::string& recipient : recipients) list.add(recipient);
  const Mime content = content_of(mail, transfer_.handle());
  transfer_.set(CURLOPT_TIMEOUT_MS, static_cast<long>(deadline.milliseconds_left()));
  transfer_.set(CURLOPT_MAIL_FROM, ("<" + mail.from.address + ">").c_str());
  transfer_.set(CURLOPT_MAIL_RCPT, list.get());
  transfer_.set(CURLOPT_MIMEPOST, content.get());

  transfer_.begin();
  const CURLcode code = curl_easy_perform(transfer_.handle());
  if (code == CURLE_OK) return Outcome::delivered();
  const bool is_outage = dialogue_.shows_outage();
  if (code == CURLE_OPERATION_TIMEDOUT || is_outage) hang_up(transfer_.handle());
  Outcome outcome = transfer_.outcome_of(code);
  if (outcome.kind == Outcome::Kind::failed) {
    if (!dialogue_.refusal().empty()) outcome.reason = refusal_sentence(is_outage);
    if (is_outage) outcome.kind = Outcome::Kind::suspected_outage;
    if (dialogue_.finds_too_large()) outcome.kind = Outcome::Kind::failed_together;
  }
  outcome.reason = with_refusal(outcome.reason, dialogue_.refusal());
  return outcome;
}

std::optional<Reason> Smtp::probe() {
  const auto fault = transfer_.probe();
  if (!fault) return std::nullopt;
  return with_refusal(*fault, dialogue_.refusal());
}

}  // namespace rowcall::email
