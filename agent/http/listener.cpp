#include "agent/http/listener.hpp"

#include <fmt/core.h>
#include <microhttpd.h>
#include <netdb.h>
#include <poll.h>

#include <array>

#include "core/log.hpp"

namespace rowcall::http {
namespace {

using Phase = Connections::Phase;

constexpr std::size_t largest_head = 32 << 10;
constexpr std::size_t largest_line = 8 << 10;
// The library keeps the head, its buffers and about 64 bytes for each field in this much memory.
constexpr std::size_t connection_memory = 32 * largest_head;

constexpr auto common_headers = std::to_array<std::pair<const char*, const char*>>({
    {"Cache-Control", "no-store"},
    {"Connection", "close"},
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Referrer-Policy", "same-origin"},
    {"X-Content-Type-Options", "nosniff"},
});

// What has arrived of a request, kept between the library's calls.
struct Incoming {
  std::string target;  // The path and query, not yet decoded.
  Request request;
  std::size_t longest_header = 0;
  std::string body;
};

// Unwinds a handler that asks for the body too early. It is no std::exception, so no handler catches it.
struct BodyPending {};

// The library could bind the port itself, but would not say why it failed.
Descriptor listen_on(const ListenAddress& address) {
  const auto failure = [&](std::string_view cause) {
    return Error(fmt::format("cannot listen on port {} of {}: {}", address.port, address.host, cause),
                 "choose another `listen` under [agent], or stop the program that has this one");
  };
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int code =
          ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list))
    throw failure(::gai_strerror(code));
  const Handle<addrinfo, ::freeaddrinfo> owner(list);

  int cause = 0;
  for (const addrinfo* each = list; each != nullptr && cause != EADDRINUSE; each = each->ai_next) {
    Descriptor socket(::socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int on = 1;
    if (socket && ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        ::bind(socket.get(), each->ai_addr, each->ai_addrlen) == 0 &&
        ::listen(socket.get(), SOMAXCONN) == 0) {
      return socket;
    }
    cause = errno;
  }
  throw failure(std::generic_category().message(cause));
}

int socket_of(MHD_Connection* connection) {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

MHD_Result add_field(void* state, MHD_ValueKind kind, const char* key, std::size_t key_size, const char* text,
                     std::size_t text_size) {
  Incoming& incoming = *static_cast<Incoming*>(state);
  std::string name(key, key_size);
  const std::string value(std::string_view(text, text_size));
  if (kind == MHD_GET_ARGUMENT_KIND) {
    incoming.request.query.emplace(name, value);
  } else {
    incoming.longest_header = std::max(incoming.longest_header, key_size + text_size + std::strlen(": \r\n"));
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    incoming.request.headers.emplace(name, value.substr(0, value.find_last_not_of(" \t") + 1));
  }
  return MHD_YES;
}

void read_head(MHD_Connection* connection, Incoming& incoming, const std::string& method, const char* path) {
  incoming.request = {method == "HEAD" ? "GET" : method, path};
  for (const MHD_ValueKind kind : {MHD_HEADER_KIND, MHD_GET_ARGUMENT_KIND})
    MHD_get_connection_values_n(connection, kind, add_field, &incoming);
  if (method.size() + incoming.target.size() + std::strlen("  HTTP/1.1\r\n") > largest_line)
    throw Refusal(414, "the address is too long");
  const auto* head = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
  if (head->header_size > largest_head || incoming.longest_header > largest_line)
    throw Refusal(400, "the headers are too large");
  // The decoded path is a C string, so a NUL would cut it short and make it another address.
  if (incoming.target.find("%00") < incoming.target.find('?')) throw Refusal(400, "the address holds a NUL");
}

// The library calls once with the head, and again when the body is in. Throws BodyPending in between.
Response respond(const Handler& handler, MHD_Connection* connection, Incoming& incoming, const char* method,
                 const char* path) try {
  const bool has_body = !incoming.request.method.empty();
  if (!has_body) read_head(connection, incoming, method, path);
  incoming.request.read_body = [&incoming, has_body] {
    const std::string length = incoming.request.header("content-length").value_or("0");
    require_body_fits(has_body ? incoming.body.size() : std::strtoull(length.c_str(), nullptr, 10));
    if (!has_body) throw BodyPending();
    return incoming.body;
  };
  return handler(incoming.request);
} catch (const Refusal& refusal) {
  return error_response(refusal.status(), refusal);
} catch (const std::exception& failure) {
  log::write(log::Level::error, {}, fmt::format("{} {}: {}", method, path, failure.what()), hint_of(failure));
  return error_response(503, Error("the agent cannot answer just now", "its log says why"));
}

MHD_Result queue_response(MHD_Connection* connection, Response response) {
  const Handle<MHD_Response, MHD_destroy_response> out(
      MHD_create_response_from_buffer(response.body.size(), response.body.data(), MHD_RESPMEM_MUST_COPY));
  if (!out) return MHD_NO;
  response.headers.emplace_back("Content-Type", response.content_type);
  response.headers.insert(response.headers.end(), common_headers.begin(), common_headers.end());
  for (const auto& [name, value] : response.headers)
    MHD_add_response_header(out.get(), name.c_str(), value.c_str());
  return MHD_queue_response(connection, response.status, out.get());
}

void on_connection(void* connections, MHD_Connection* connection, void** /*state*/,
                   MHD_ConnectionNotificationCode event) {
  if (event == MHD_CONNECTION_NOTIFY_STARTED)
    static_cast<Connections*>(connections)->add(socket_of(connection));
  if (event == MHD_CONNECTION_NOTIFY_CLOSED)
    static_cast<Connections*>(connections)->remove(socket_of(connection));
}

void* on_request_line(void* /*unused*/, const char* target, MHD_Connection* /*connection*/) {
  return new Incoming{target != nullptr ? target : ""};
}

void on_request_end(void* connections, MHD_Connection* connection, void** state,
                    MHD_RequestTerminationCode cause) {
  delete static_cast<Incoming*>(*state);
  const int socket = socket_of(connection);
  // The library takes no response for a request whose input has ended early.
  constexpr std::string_view incomplete =
      "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: application/json\r\n\r\n"
      "{\"error\":\"the request is cut short, or took too long\"}\n";
  if (cause == MHD_REQUEST_TERMINATED_CLIENT_ABORT)
    ::send(socket, incomplete.data(), incomplete.size(), MSG_NOSIGNAL);
  // Closing with unread input would reset the connection, and the client might never see its refusal.
  static_cast<Connections*>(connections)->set_phase(socket, Phase::draining);
  ::shutdown(socket, SHUT_WR);
  std::array<char, 16384> unwanted{};
  pollfd input{socket, POLLIN};
  while (::poll(&input, 1, -1) > 0 && ::recv(socket, unwanted.data(), unwanted.size(), 0) > 0) {
  }
  static_cast<Connections*>(connections)->set_phase(socket, Phase::closed);
}

}  // namespace

struct Listener::Daemon {
  static MHD_Result on_request(void* self, MHD_Connection* connection, const char* path, const char* method,
                               const char* /*version*/, const char* part, std::size_t* size,
                               void** state) try {
    Listener& listener = *static_cast<Listener*>(self);
    Incoming& incoming = *static_cast<Incoming*>(*state);
    if (part != nullptr) {
      // The library takes no response in the middle of a body, so what is past the limit is thrown away.
      incoming.body.append(part, std::min(std::exchange(*size, 0), largest_body + 1 - incoming.body.size()));
      return MHD_YES;
    }
    listener.connections_.set_phase(socket_of(connection), Phase::handling);
    Response response = respond(listener.handler_, connection, incoming, method, path);
    listener.connections_.set_phase(socket_of(connection), Phase::sending);
    return queue_response(connection, std::move(response));
  } catch (const BodyPending&) {
    static_cast<Listener*>(self)->connections_.set_phase(socket_of(connection), Phase::receiving);
    return MHD_YES;
  } catch (const std::exception&) {
    return MHD_NO;  // An exception must not pass through C, so the connection is closed instead.
  }

  Handle<MHD_Daemon, MHD_stop_daemon> handle;
};

Listener::Listener(const ListenAddress& address, Handler handler)
    : socket_(listen_on(address)), handler_(std::move(handler)), daemon_(std::make_unique<Daemon>()) {}

Listener::~Listener() {
  stop();
}

void Listener::start() {
  daemon_->handle.reset(
      MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr,
                       nullptr, Daemon::on_request, this, MHD_OPTION_LISTEN_SOCKET, socket_.get(),
                       MHD_OPTION_CONNECTION_MEMORY_LIMIT, connection_memory, MHD_OPTION_NOTIFY_CONNECTION,
                       on_connection, &connections_, MHD_OPTION_URI_LOG_CALLBACK, on_request_line, nullptr,
                       MHD_OPTION_NOTIFY_COMPLETED, on_request_end, &connections_, MHD_OPTION_END));
  if (!daemon_->handle)
    throw Error("cannot start the HTTP server", "check the limits on threads and open files");
}

void Listener::stop() {
  // The library hands the socket back, but it must stay open until the daemon has stopped.
  if (daemon_->handle) MHD_quiesce_daemon(daemon_->handle.get());
  ::shutdown(socket_.get(), SHUT_RDWR);
  connections_.stop();
}

}  // namespace rowcall::http
