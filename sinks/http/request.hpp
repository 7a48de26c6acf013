#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sinks/curl/transfer.hpp"
#include "sinks/http/http_settings.hpp"
#include "sinks/sink.hpp"

namespace rowcall::http_client {

// Fills in a message's fields: the URL if it is a template, and then each header that is one. Throws Error.
void render_fields(const HttpSettings& settings, Scope& scope, Message& message);

// The request line, headers and body as text, and the rules for the response, without secrets. Throws Error.
std::string describe_request(const HttpSettings& settings, const Message& message);

// One request after another, on one handle.
class OutgoingRequest {
 public:
  // `settings` must outlive it. Throws Error.
  explicit OutgoingRequest(const HttpSettings& settings);

  curl::Transfer& transfer() { return transfer_; }

  // The messages and the OAuth token, if there is one, must stay valid until finish(). Gives an outcome if
  // there is no request to make. Throws Error.
  std::optional<Outcome> prepare(std::span<const Message> messages, std::string_view token);
  // Whether the status is in, and the rest is no longer worth waiting for. To be asked now and then.
  bool has_stalled();
  Outcome finish(CURLcode code);

 private:
  static std::size_t on_header(char* data, std::size_t one, std::size_t size, void* self);
  static std::size_t on_body(char* data, std::size_t one, std::size_t size, void* self);
  void set_headers(std::span<const Message> messages, const std::string& body);

  const HttpSettings& settings_;
  Handle<CURLU, curl_url_cleanup> parsed_url_;
  curl::Transfer transfer_;
  // The headers, each ended by a NUL, and a list that points into them. Both keep their memory.
  std::string header_text_;
  std::vector<curl_slist> header_list_;
  std::string batch_;

  std::string_view token_;
  std::size_t body_size_ = 0;
  bool wants_answer_ = false;
  std::size_t longest_answer_ = 0;
  std::size_t head_received_ = 0;
  std::size_t body_received_ = 0;
  std::optional<Stopwatch::time_point> answered_;
  std::string response_;
};

}  // namespace rowcall::http_client
