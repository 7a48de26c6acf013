#include "sinks/http/request.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/error.hpp"
#include "sinks/aws/call.hpp"
#include "sinks/aws/canonical.hpp"
#include "sinks/batch.hpp"
#include "sinks/curl/url.hpp"
#include "sinks/excerpt.hpp"
#include "sinks/http/signature.hpp"

namespace rowcall::http_client {
namespace {

// Where only the status counts, the rest is read to keep the connection, which is not worth more than this.
constexpr std::size_t longest_response = 1'000'000;
constexpr Duration longest_body_wait = std::chrono::seconds(1);
// A little past this, libcurl would claim to be out of memory.
constexpr std::size_t longest_head = 1'000'000;
// Masking a shorter one would ruin the answer that a later step reads.
constexpr std::size_t shortest_masked_token = 4;
// For a longer body, some versions of libcurl send "Expect: 100-continue" and wait.
constexpr std::size_t longest_body_without_expect = 1024;

// Calls `visit` with the name and the value of each configured header.
template <typename Visit>
void each_header(const HttpSettings& settings, const Message& message, Visit visit) {
  std::size_t field = settings.url ? 1 : 0;
  for (const NamedValue& header : settings.headers) {
    if (header.templated) {
      visit(header, message.fields[field++].value_or(""));
    } else {
      visit(header, header.constant.reveal());
    }
  }
}

}  // namespace

void render_fields(const HttpSettings& settings, Scope& scope, Message& message) {
  if (settings.url) {
    std::string url = settings.url->render(scope, Escaping::url);
    message.fields.emplace_back(settings.aws ? aws::with_canonical_query(url) : std::move(url));
  }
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
  if (settings.oauth) text.append("\nAuthorization: Bearer ").append(secret_mask);
  text += "\nwebhook-id: " + message.event->id.text();
  for (const Secret& key : settings.signing_keys) {
    text += &key == settings.signing_keys.data() ? "\nwebhook-signature: v1," : " v1,";
    text += key.shown();
  }
  if (settings.sends_body) text += "\n\n" + settings.body.of({&message, 1});
  const std::string keys = (settings.oauth ? settings.oauth->description() : "") +
                           (settings.aws ? "\n" + settings.aws->description() : "") +
                           settings.rules.description();
  if (keys.empty()) return text;
  return text + (text.ends_with('\n') ? "" : "\n") + keys;
}

OutgoingRequest::OutgoingRequest(const HttpSettings& settings)
    : settings_(settings), parsed_url_(curl_url()), transfer_(settings.target) {
  if (settings.method != "POST") transfer_.set(CURLOPT_CUSTOMREQUEST, settings.method.c_str());
  if (settings.aws) settings.aws->apply_to(transfer_);
  transfer_.set(CURLOPT_HEADERFUNCTION, &on_header);
  transfer_.set(CURLOPT_HEADERDATA, this);
  transfer_.set(CURLOPT_WRITEFUNCTION, &on_body);
  transfer_.set(CURLOPT_WRITEDATA, this);
  // Parsing the URL is a seventh of libcurl's work for a request. Its copy of a parsed one may lack the zone
  // of an IPv6 address.
  if (!settings.url && !settings.aws &&
      curl_url_set(parsed_url_.get(), CURLUPART_URL, settings.target.url.reveal().c_str(), 0) == CURLUE_OK &&
      !curl::part_of(parsed_url_.get(), CURLUPART_ZONEID, 0)) {
    transfer_.set(CURLOPT_CURLU, parsed_url_.get());
  }
}

std::optional<Outcome> OutgoingRequest::prepare(std::span<const Message> messages, std::string_view token) {
  if (settings_.body.is_batch()) {
    if (auto outcome = settings_.body.fill(messages, batch_)) return outcome;
  }
  transfer_.begin();
  token_ = token;
  wants_answer_ =
      any_wants_answer(messages) || (settings_.aws && aws::counts_failures(settings_.aws->service()));
  longest_answer_ = settings_.rules.longest_answer(wants_answer_);
  head_received_ = body_received_ = 0;
  answered_.reset();
  response_.clear();

  const Message& first = messages[0];
  if (settings_.aws) {
    settings_.aws->aim(transfer_,
                       settings_.url ? first.fields[0].value_or("") : settings_.target.url.reveal());
  } else if (settings_.url) {
    transfer_.set(CURLOPT_URL, first.fields[0].value_or("").c_str());
  }
  const std::string& body = settings_.body.is_batch() ? batch_ : first.body;
  body_size_ = body.size();
  if (settings_.sends_body) {
    transfer_.set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    transfer_.set(CURLOPT_POSTFIELDS, body.data());
  }
  set_headers(messages, body);
  return std::nullopt;
}

void OutgoingRequest::set_headers(std::span<const Message> messages, const std::string& body) {
  header_text_.clear();
  const auto add = [this](const auto&... parts) { ((header_text_ += parts), ...) += '\0'; };
  each_header(settings_, messages[0], [&](const NamedValue& header, const std::string& value) {
    // To libcurl, "Name:" means to leave the header out, and "Name;" to send it empty.
    const bool blank = value.find_first_not_of(" \t") == std::string::npos;
    // Older versions of libcurl cannot sign either of them.
    if (blank && settings_.aws) return;
    // As a header it would be signed, which the SDKs avoid, since a proxy may change it.
    if (settings_.aws && curl_strequal(header.name.c_str(), "User-Agent") != 0)
      return transfer_.set(CURLOPT_USERAGENT, value.c_str());
    blank ? add(header.name, ";") : add(header.name, ": ", value.c_str());
  });
  if (!token_.empty()) add("Authorization: Bearer ", token_);
  if (settings_.aws) {
    if (!settings_.aws->token_header().empty()) add(settings_.aws->token_header());
    const std::string digest = settings_.aws->digest_header(settings_.sends_body ? body : std::string_view());
    if (!digest.empty()) add(digest);
  } else if (body.size() > longest_body_without_expect) {
    add("Expect:");
  }
  const std::string id = id_of(messages);
  const auto timestamp =
      std::to_string(std::chrono::floor<std::chrono::seconds>(now().time_since_epoch()).count());
  add("webhook-id: ", id);
  add("webhook-timestamp: ", timestamp);
  std::string signatures;
  for (const Secret& key : settings_.signing_keys) signatures += " " + signature(key, id, timestamp, body);
  if (!signatures.empty()) add("webhook-signature:", signatures);

  header_list_.clear();
  for (std::size_t at = 0; at < header_text_.size(); at += std::strlen(&header_text_[at]) + 1)
    header_list_.push_back({&header_text_[at], nullptr});
  for (std::size_t index = 1; index < header_list_.size(); ++index)
    header_list_[index - 1].next = &header_list_[index];
  transfer_.set(CURLOPT_HTTPHEADER, header_list_.data());
}

std::size_t OutgoingRequest::on_header(char* /*data*/, std::size_t /*one*/, std::size_t size, void* self) {
  auto& request = *static_cast<OutgoingRequest*>(self);
  request.head_received_ += size;
  return request.head_received_ <= longest_response ? size : 0;
}

std::size_t OutgoingRequest::on_body(char* data, std::size_t /*one*/, std::size_t size, void* self) {
  auto& request = *static_cast<OutgoingRequest*>(self);
  const std::size_t most_kept = std::max(request.longest_answer_, excerpt_source_bytes);
  request.response_.append(data, std::min(size, most_kept - request.response_.size()));
  request.body_received_ += size;
  return request.body_received_ <= std::max(request.longest_answer_, longest_response) ? size : 0;
}

bool OutgoingRequest::has_stalled() {
  if (answered_) return since(*answered_) > longest_body_wait;
  const long status = transfer_.status();
  if (status < 200 || settings_.rules.reads_answer(status, wants_answer_)) return false;
  curl_off_t sent = 0;
  curl_easy_getinfo(transfer_.handle(), CURLINFO_SIZE_UPLOAD_T, &sent);
  // A success that is announced early must not cut the request short.
  if (status >= 300 || body_received_ > 0 || std::cmp_greater_equal(sent, body_size_))
    answered_ = Stopwatch::now();
  return false;
}

Outcome OutgoingRequest::finish(CURLcode code) {
  std::string().swap(batch_);
  Response response{transfer_.status(), std::exchange(response_, {}), {}, transfer_.retry_after()};
  if (response.status < 200 && code != CURLE_OK) {
    long sent = 0;
    curl_easy_getinfo(transfer_.handle(), CURLINFO_REQUEST_SIZE, &sent);
    // A server that rejects our certificate may be gone before we can read its reason.
    if (code == CURLE_SEND_ERROR && sent == 0)
      return Outcome::unreachable("the server hung up before the request was sent");
    return transfer_.outcome_of(code);
  }
  if (longest_answer_ > 0 && body_received_ > longest_answer_) {
    response.cut_short = fmt::format("it is longer than {} MiB", longest_answer_ >> 20);
  } else if (code != CURLE_OK) {
    response.cut_short = transfer_.describe(code);
  }
  // Tokens come and go, so they are masked here, the one place where one can come back.
  if (!response.body.empty() && (token_.size() >= shortest_masked_token || response.status / 100 != 2))
    mask(response.body, token_);
  // Many services of AWS answer 400 to these.
  if (settings_.aws && response.status == 400) {
    const aws::Fault fault = aws::Fault::in(response.body);
    if (fault.is_throttling()) return {Outcome::Kind::rate_limited, fault.reason("HTTP 400")};
    if (fault.is_refused_login()) return Outcome::suspected_outage(fault.reason("HTTP 400"));
  }
  if (settings_.aws && response.status / 100 == 2) {
    if (const auto failure = aws::failure_in_success(transfer_, settings_.aws->service(), response.body))
      return Outcome::failed_together(with_excerpt(fmt::format("HTTP {}, but {}", response.status, *failure),
                                                   settings_.target.url.hidden() ? "" : response.body));
  }
  return settings_.rules.judge(std::move(response), wants_answer_, settings_.target.url);
}

}  // namespace rowcall::http_client
