#include "sinks/http/request.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.hpp"
#include "sinks/batch.hpp"
#include "sinks/excerpt.hpp"
#include "sinks/http/signature.hpp"

namespace rowcall::http_client {
namespace {

// Only the status counts. The rest is read to keep the connection, which is not worth more than this.
constexpr std::size_t longest_response = 1'000'000;
constexpr Duration longest_body_wait = std::chrono::seconds(1);
// A little past this, libcurl would claim to be out of memory.
constexpr std::size_t longest_head = 1'000'000;
constexpr Duration longest_retry_after = std::chrono::hours(24);

// Calls `visit` with the name and the value of each configured header.
template <typename Visit>
void each_header(const HttpSettings& settings, const Message& message, Visit visit) {
  std::size_t field = settings.url ? 1 : 0;
  for (const NamedValue& header : settings.headers) {
    visit(header, header.templated ? message.fields[field++].value_or("") : header.constant.reveal());
  }
}

}  // namespace

void render_fields(const HttpSettings& settings, Scope& scope, Message& message) {
  if (settings.url) message.fields.emplace_back(settings.url->render(scope, Escaping::url));
  for (const NamedValue& header : settings.headers) {
    if (header.templated) message.fields.emplace_back(header.templated->render(scope, Escaping::header));
  }
  std::size_t size = 0;
  for (const auto& field : message.fields) size += field ? field->size() : 0;
  if (size > longest_head)
    throw Error("the URL and the headers come to more than 1 MB", "send long values in the body");
}

std::string describe_request(const HttpSettings& settings, const Message& message) {
  const Secret& url = settings.target.url;
  std::string text =
      fmt::format("{} {}", settings.method,
                  redact(settings.url && !url.hidden() ? message.fields[0].value_or("") : url.shown()));
  each_header(settings, message, [&](const NamedValue& header, const std::string& value) {
    text += fmt::format("\n{}: {}", header.name, header.templated ? value : header.constant.shown());
  });
  text += "\nwebhook-id: " + message.event->id.text();
  if (!settings.sends_body) return text;
  return text + "\n\n" + (settings.common.batch > 1 ? "[" + message.body + "]" : message.body);
}

OutgoingRequest::OutgoingRequest(const HttpSettings& settings)
    : settings_(settings), transfer_(settings.target) {
  transfer_.set(CURLOPT_CUSTOMREQUEST, settings.method.c_str());
  transfer_.set(CURLOPT_HEADERFUNCTION, &on_header);
  transfer_.set(CURLOPT_HEADERDATA, this);
  transfer_.set(CURLOPT_WRITEFUNCTION, &on_body);
  transfer_.set(CURLOPT_WRITEDATA, this);
  transfer_.set(CURLOPT_XFERINFOFUNCTION, &on_progress);
  transfer_.set(CURLOPT_XFERINFODATA, this);
  transfer_.set(CURLOPT_NOPROGRESS, 0L);
  set_pem(settings.client_cert, CURLOPT_SSLCERT, CURLOPT_SSLCERT_BLOB);
  set_pem(settings.client_key, CURLOPT_SSLKEY, CURLOPT_SSLKEY_BLOB);
  transfer_.set(CURLOPT_KEYPASSWD, "");  // Or OpenSSL would ask the terminal about an encrypted key.
}

void OutgoingRequest::set_pem(const Pem& pem, CURLoption as_path, CURLoption as_text) {
  if (!pem.path.empty()) transfer_.set(as_path, pem.path.c_str());
  std::string text = pem.text.reveal();
  curl_blob blob{text.data(), text.size(), CURL_BLOB_COPY};
  if (!text.empty()) transfer_.set(as_text, &blob);
}

void OutgoingRequest::prepare(std::span<const Message> messages) {
  transfer_.begin();
  received_ = 0;
  body_began_.reset();
  response_.clear();

  const Message& first = messages[0];
  if (settings_.url) transfer_.set(CURLOPT_URL, first.fields[0].value_or("").c_str());
  if (settings_.common.batch > 1) {
    batch_.clear();
    for (const Message& message : messages) batch_.append(batch_.empty() ? "[" : ",").append(message.body);
    batch_ += ']';
  }
  const std::string& body = settings_.common.batch > 1 ? batch_ : first.body;
  if (settings_.sends_body) {
    transfer_.set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    transfer_.set(CURLOPT_POSTFIELDS, body.data());
  }

  headers_ = {};
  each_header(settings_, first, [this](const NamedValue& header, const std::string& value) {
    // To libcurl, "Name:" means to leave the header out, and "Name;" to send it empty.
    const bool blank = value.find_first_not_of(" \t") == std::string::npos;
    headers_.add(blank ? header.name + ";" : header.name + ": " + value);
  });
  headers_.add("Expect:");
  const std::string id = id_of(messages);
  const auto timestamp =
      std::to_string(std::chrono::floor<std::chrono::seconds>(now().time_since_epoch()).count());
  headers_.add("webhook-id: " + id);
  headers_.add("webhook-timestamp: " + timestamp);
  if (settings_.signing_key) {
    headers_.add("webhook-signature: " + signature(*settings_.signing_key, id, timestamp, body));
  }
  transfer_.set(CURLOPT_HTTPHEADER, headers_.get());
}

std::size_t OutgoingRequest::on_header(char* /*data*/, std::size_t /*one*/, std::size_t size, void* self) {
  auto& request = *static_cast<OutgoingRequest*>(self);
  request.received_ += size;
  return request.received_ <= longest_response ? size : 0;
}

std::size_t OutgoingRequest::on_body(char* data, std::size_t one, std::size_t size, void* self) {
  auto& request = *static_cast<OutgoingRequest*>(self);
  request.response_.append(data, std::min(size, excerpt_source_bytes - request.response_.size()));
  if (!request.body_began_) request.body_began_ = Stopwatch::now();
  return on_header(data, one, size, self);
}

// Is also called while nothing arrives.
int OutgoingRequest::on_progress(void* self, curl_off_t, curl_off_t, curl_off_t to_send, curl_off_t sent) {
  auto& request = *static_cast<OutgoingRequest*>(self);
  if (request.body_began_) return since(*request.body_began_) > longest_body_wait ? 1 : 0;
  long status = 0;
  curl_easy_getinfo(request.transfer_.handle(), CURLINFO_RESPONSE_CODE, &status);
  // A success that is announced early must not cut the request short.
  if (status >= 300 || (status >= 200 && sent >= to_send)) request.body_began_ = Stopwatch::now();
  return 0;
}

Outcome OutgoingRequest::finish(CURLcode code) {
  std::string().swap(batch_);
  long status = 0;
  curl_easy_getinfo(transfer_.handle(), CURLINFO_RESPONSE_CODE, &status);
  if (status >= 200 && status < 300) return Outcome::delivered();
  long sent = 0;
  curl_easy_getinfo(transfer_.handle(), CURLINFO_REQUEST_SIZE, &sent);
  // A server that rejects our certificate may be gone before we can read its reason.
  if (code == CURLE_SEND_ERROR && sent == 0)
    return Outcome::unreachable("the server hung up before the request was sent");
  if (status < 200 && code != CURLE_OK) return transfer_.outcome_of(code);

  std::string reason = fmt::format("HTTP {}", status);
  if (status >= 300 && status < 400) return Outcome::failed(reason + ": redirects are not followed");
  // Error pages like to repeat the path that was asked for.
  if (!settings_.target.url.hidden())
    reason = with_detail(std::move(reason), excerpt(response_, Keep::start));
  if (status != 429) return Outcome::failed(std::move(reason));

  curl_off_t seconds = 0;
  curl_easy_getinfo(transfer_.handle(), CURLINFO_RETRY_AFTER, &seconds);
  if (seconds <= 0) return Outcome::unreachable(std::move(reason));
  return Outcome::unreachable(std::move(reason), std::chrono::seconds(std::min<curl_off_t>(
                                                     seconds, longest_retry_after.count() / 1000)));
}

}  // namespace rowcall::http_client
