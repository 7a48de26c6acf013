#include "agent/http/protocol.hpp"

#include <fmt/core.h>
#include <httplib.h>

#include <algorithm>
#include <array>

#include "core/log.hpp"

namespace rowcall::http {
namespace {

constexpr Duration patience = std::chrono::seconds(10);
constexpr std::size_t largest_head = 32 << 10;
// Room for the framing of a body that comes in tiny chunks.
constexpr std::size_t largest_framed_body = 8 * largest_body;

// The library bounds neither the size of a request's head nor the time that a whole request takes, so it
// reads through this.
class BoundedStream final : public httplib::Stream {
 public:
  explicit BoundedStream(Peer& peer) : peer_(peer) { peer_.allow(patience); }

  // All that has been read so far. What follows is the body.
  std::string end_head() {
    in_head_ = false;
    allowance_ = largest_framed_body;
    return std::move(head_);
  }

  ssize_t read(char* out, std::size_t size) override {
    if (allowance_ == 0) return -1;
    if (unread_.empty()) {
      const ssize_t count = peer_.read(buffer_);
      if (count <= 0) return count;
      unread_ = {buffer_.data(), static_cast<std::size_t>(count)};
    }
    const std::size_t count = unread_.copy(out, std::min(size, allowance_));
    if (in_head_) head_.append(out, count);
    unread_.remove_prefix(count);
    allowance_ -= count;
    sending_ = false;
    return static_cast<ssize_t>(count);
  }

  ssize_t write(const char* bytes, std::size_t size) override {
    if (!std::exchange(sending_, true)) peer_.allow(patience);
    return peer_.write({bytes, size});
  }

  bool is_readable() const override { return true; }
  bool is_writable() const override { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return peer_.socket(); }

 private:
  Peer& peer_;
  std::array<char, 16384> buffer_{};
  std::string_view unread_;
  std::string head_;
  std::size_t allowance_ = largest_head;
  bool in_head_ = true;
  bool sending_ = false;
};

// The library percent-decodes header values, which would alter a token or key that holds "%41".
httplib::Headers headers_as_sent(const std::string& head) {
  httplib::Headers headers;
  const char* after_request_line = head.data() + head.find('\n');
  httplib::detail::split(after_request_line, head.data() + head.size(), '\n', [&](auto begin, auto end) {
    const std::string_view line(begin, end);
    const std::size_t colon = line.find(':');
    const std::size_t first = line.find_first_not_of(" \t\r", colon + 1);
    if (colon == line.npos || first == line.npos) return;
    headers.emplace(line.substr(0, colon), line.substr(first, line.find_last_not_of(" \t\r") + 1 - first));
  });
  return headers;
}

void prepare(httplib::Request& request, const std::string& head) {
  request.headers = headers_as_sent(head);
  // Answers are sent whole and as they are, and a body is JSON whatever it is labelled as.
  request.ranges.clear();
  request.headers.erase("Accept-Encoding");
  request.headers.erase("Content-Type");
  // Otherwise the library would wait for the client to hang up.
  if (!request.has_header("Content-Length")) request.set_header("Content-Length", "0");
}

std::string read_body(const httplib::Request& request, const httplib::ContentReader& reader) {
  std::string body;
  bool too_large = request.get_header_value<std::uint64_t>("Content-Length") > largest_body;
  const bool whole = !too_large && reader([&](const char* bytes, std::size_t size) {
    too_large = body.size() + size > largest_body;
    if (!too_large) body.append(bytes, size);
    return !too_large;
  });
  if (too_large) throw Refusal(413, fmt::format("the body is larger than {} MiB", largest_body >> 20));
  if (!whole) throw Refusal(400, "the body is cut short or badly encoded, or took too long");
  return body;
}

Request request_from(const httplib::Request& in, std::function<std::string()> body) {
  Request request{in.method == "HEAD" ? "GET" : in.method, in.path, in.params, {}, std::move(body)};
  for (const auto& [written, value] : in.headers) {
    std::string name = written;
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    request.headers.emplace(std::move(name), value);
  }
  return request;
}

}  // namespace

class Protocol::Library final : public httplib::Server {
 public:
  explicit Library(http::Handler handler) : handler_(std::move(handler)) {
    set_default_headers({{"Cache-Control", "no-store"},
                         {"Content-Security-Policy",
                          "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
                          "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
                          "require-trusted-types-for 'script'"},
                         {"Cross-Origin-Resource-Policy", "same-origin"},
                         {"Referrer-Policy", "same-origin"},
                         {"X-Content-Type-Options", "nosniff"}});
    // Left to itself, the library would read and inflate any body before asking anyone.
    set_pre_routing_handler([this](const httplib::Request& in, httplib::Response& out) {
      if (in.method == "POST") return HandlerResponse::Unhandled;
      answer(request_from(in, [] { return std::string(); }), out);
      return HandlerResponse::Handled;
    });
    Post(R"([\s\S]*)",
         [this](const httplib::Request& in, httplib::Response& out, const httplib::ContentReader& reader) {
           answer(request_from(in, [&] { return read_body(in, reader); }), out);
         });
  }

  void serve(Peer& peer) {
    BoundedStream stream(peer);
    bool closed = false;
    process_request(stream, true, closed, [&](httplib::Request& in) { prepare(in, stream.end_head()); });
  }

 private:
  void answer(const http::Request& request, httplib::Response& out) const {
    http::Response response;
    try {
      response = handler_(request);
    } catch (const Refusal& refusal) {
      response = error_response(refusal.status(), refusal);
    } catch (const std::exception& failure) {
      log::write(log::Level::error, {},
                 fmt::format("{} {}: {}", request.method, request.path, failure.what()), hint_of(failure));
      response = error_response(503, Error("the agent cannot answer just now", "its log says why"));
    }
    out.status = response.status;
    out.set_content(response.body, response.content_type);
    out.headers.insert(response.headers.begin(), response.headers.end());
  }

  http::Handler handler_;
};

Protocol::Protocol(Handler handler) : library_(std::make_unique<Library>(std::move(handler))) {}

Protocol::~Protocol() = default;

void Protocol::serve(Peer& peer) {
  try {
    library_->serve(peer);
  } catch (const std::exception& failure) {
    log::write(log::Level::debug, {}, fmt::format("a request could not be read: {}", failure.what()));
  }
  peer.linger();
}

}  // namespace rowcall::http
