#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "sinks/curl/transfer.hpp"
#include "sinks/http/http_settings.hpp"
#include "sinks/sink.hpp"

namespace rowcall::http_client {

// Fills in a message's fields: the URL if it is a template, and then each header that is one. Throws Error.
void render_fields(const HttpSettings& settings, Scope& scope, Message& message);

// The request line, headers and body as text, without secrets.
std::string describe_request(const HttpSettings& settings, const Message& message);

// One request after another, on one handle.
class OutgoingRequest {
 public:
  // `settings` must outlive it. Throws Error.
  explicit OutgoingRequest(const HttpSettings& settings);

  curl::Transfer& transfer() { return transfer_; }

  // The messages must stay valid until finish(). Throws Error.
  void prepare(std::span<const Message> messages);
  Outcome finish(CURLcode code);

 private:
  static std::size_t on_header(char* data, std::size_t one, std::size_t size, void* self);
  static std::size_t on_body(char* data, std::size_t one, std::size_t size, void* self);
  static int on_progress(void* self, curl_off_t, curl_off_t, curl_off_t to_send, curl_off_t sent);
  void set_pem(const Pem& pem, CURLoption as_path, CURLoption as_text);

  const HttpSettings& settings_;
  curl::Transfer transfer_;
  curl::List headers_;
  std::string batch_;

  std::size_t received_ = 0;
  std::optional<Stopwatch::time_point> body_began_;
  std::string response_;
};

}  // namespace rowcall::http_client
