#include "sinks/nats/nats_connection.hpp"

#include <fmt/core.h>
#include <nats/nats.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <limits>

#include "core/error.hpp"
#include "core/handle.hpp"

namespace rowcall {
namespace {

using Options = Handle<natsOptions, natsOptions_Destroy>;
using NatsMessage = Handle<natsMsg, natsMsg_Destroy>;

// After a denial, how long a silence means that the other answers have all come.
constexpr int denial_grace_ms = 20;

void demand(natsStatus status) {
  if (status == NATS_OK) return;
  // The details read "(file.c:123): what happened".
  natsStatus last = NATS_OK;
  const char* details = nats_GetLastError(&last);
  const std::string_view text = details != nullptr && last == status ? details : "";
  const std::size_t start = text.find("): ");
  throw Error(start == std::string_view::npos ? natsStatus_GetText(status)
                                              : std::string(text.substr(start + 3)));
}

std::string_view data_of(const NatsMessage& message) {
  return {natsMsg_GetData(message.get()), static_cast<std::size_t>(natsMsg_GetDataLength(message.get()))};
}

// Null for what is no JSON object: any subscriber of the subject can reply.
Json json_of(const NatsMessage& reply) {
  try {
    Json json = Json::parse(data_of(reply));
    return json.type() == Json::Type::object ? json : Json();
  } catch (const Error&) {
    return {};
  }
}

std::string no_stream_for(const std::string& subject) {
  return fmt::format("no JetStream stream takes subject \"{}\"", subject);
}

Outcome outcome_of(const NatsMessage& reply, const std::string& subject) {
  const std::string_view data = data_of(reply);
  if (data.starts_with(R"({"stream":)") && data.find(R"("error":)") == std::string_view::npos) {
    return Outcome::delivered();
  }
  const Json answer = json_of(reply);
  if (const Json* error = answer.find("error")) {
    const Json* description = error->find("description");
    return Outcome::failed("JetStream refused the message: " + (description ? description : error)->text());
  }
  if (answer.find("stream") != nullptr) return Outcome::delivered();
  return Outcome::failed(fmt::format("the reply on subject \"{}\" is not from JetStream", subject));
}

Options options_for(const NatsSettings& settings, Deadline deadline) {
  natsOptions* raw = nullptr;
  demand(natsOptions_Create(&raw));
  Options options(raw);
  const BrokerUrl& endpoint = settings.endpoint;
  demand(natsOptions_SetURL(raw, endpoint.address.c_str()));
  demand(natsOptions_SetName(raw, "rowcall"));
  demand(natsOptions_SetTimeout(raw, deadline.milliseconds_left()));
  demand(natsOptions_SetAllowReconnect(raw, false));
  demand(natsOptions_SetSendAsap(raw, true));
  // Nobody reads the socket between tries, so the library's own pings would go unanswered.
  demand(natsOptions_SetPingInterval(raw, 0));
  // The default handler prints to stderr.
  demand(natsOptions_SetErrorHandler(
      raw, [](natsConnection*, natsSubscription*, natsStatus, void*) {}, nullptr));
  if (endpoint.user && endpoint.password) {
    demand(natsOptions_SetUserInfo(raw, endpoint.user->c_str(), endpoint.password->c_str()));
  } else if (endpoint.user) {
    demand(natsOptions_SetToken(raw, endpoint.user->c_str()));
  }
  // A server may also demand TLS of a nats:// client.
  demand(natsOptions_SetSecure(raw, endpoint.secure));
  if (endpoint.secure) {
    const TlsFiles& tls = settings.tls;
    demand(natsOptions_SetExpectedHostname(raw, endpoint.host.c_str()));
    if (!tls.ca_file.empty()) demand(natsOptions_LoadCATrustedCertificates(raw, tls.ca_file.c_str()));
    if (!tls.client_cert.empty()) {
      demand(natsOptions_LoadCertificatesChain(raw, tls.client_cert.c_str(), tls.client_key.c_str()));
    }
  }
  return options;
}

// Drives the socket itself, as nats.c's "event loop": its own threads would block in writes past a deadline.
class NatsConnection final : public BrokerConnection {
 public:
  NatsConnection(const NatsSettings& settings, Deadline deadline) : subject_(fixed_text(settings.subject)) {
    const Options options = options_for(settings, deadline);
    const auto attach = [](void** data, void* socket, natsConnection*, natsSock number) {
      *data = socket;
      *static_cast<int*>(socket) = number;
      return NATS_OK;
    };
    const auto ignore = [](void*, bool) { return NATS_OK; };
    demand(natsOptions_SetEventLoop(options.get(), &socket_, attach, ignore, ignore,
                                    [](void*) { return NATS_OK; }));
    natsConnection* connection = nullptr;
    const natsStatus status = natsConnection_Connect(&connection, options.get());
    connection_.reset(connection);
    demand(status);
    close_on_exec(socket_);

    natsInbox* inbox = nullptr;
    demand(natsInbox_Create(&inbox));
    inbox_ = fmt::format("{}.", Handle<natsInbox, natsInbox_Destroy>(inbox).get());
    natsSubscription* replies = nullptr;
    demand(natsConnection_SubscribeSync(&replies, connection, (inbox_ + "*").c_str()));
    replies_.reset(replies);
    ping(deadline);
    if (!last_error().empty()) throw Error(last_error());
  }

  // Closing a live connection would wait half a second for a PONG that nobody is there to read.
  ~NatsConnection() override {
    if (!is_open()) return;
    ::shutdown(socket_, SHUT_RDWR);
    while (is_open()) natsConnection_ProcessReadEvent(connection_.get());
  }

  void publish(Window window, Deadline deadline) override {
    const std::uint64_t first = next_request_;
    std::size_t awaited = 0;
    for (Publication* publication : window) {
      const Message& message = *publication->message;
      if (request(field_of(message, 0), message.body, message.event->id.text())) {
        ++awaited;
      } else {
        publication->outcome = Outcome::failed(
            fmt::format("{} bytes and the id exceed the server's max_payload of {}", message.body.size(),
                        natsConnection_GetMaxPayload(connection_.get())));
      }
    }
    for (; awaited > 0; --awaited) {
      if (!await_reply(deadline)) give_up_on_denial(window);
      const NatsMessage reply = take_reply();
      if (!reply) continue;
      const std::uint64_t index = request_of(reply) - first;
      if (index >= window.size() || window[index]->outcome) {
        ++awaited;  // A second reply, from a subscriber that is not JetStream.
      } else {
        window[index]->outcome = outcome_of(reply, field_of(*window[index]->message, 0));
      }
    }
    for (Publication* publication : window) {
      if (!publication->outcome)
        publication->outcome = Outcome::failed(no_stream_for(field_of(*publication->message, 0)));
    }
  }

  void ping(Deadline deadline) override {
    while (exchange(0)) {
    }
    // This only queues the PING, as its wait for the PONG keeps the socket from being served.
    natsConnection_FlushTimeout(connection_.get(), 1);
    while (!exchange(deadline.milliseconds_left())) {
      if (deadline.passed()) throw Error("no answer in time");
    }
  }

  std::optional<Problem> inspect(Deadline deadline) override {
    if (!subject_) return std::nullopt;
    request("$JS.API.STREAM.NAMES", Json(Json::Object{{"subject", *subject_}}).dump(), "");
    if (!await_reply(deadline)) return std::nullopt;  // A user who may publish need not be allowed to ask.
    const NatsMessage reply = take_reply();
    if (!reply) {
      return Problem{.message = "the server has no JetStream", .hint = "start nats-server with --jetstream"};
    }
    const Json answer = json_of(reply);
    if (const Json* total = answer.find("total"); total != nullptr && total->as_int() != 0)
      return std::nullopt;
    return Problem{.message = no_stream_for(*subject_),
                   .hint = "add the stream on the server; rowcall creates none"};
  }

 private:
  // Queues it, unless it is too large.
  bool request(const std::string& subject, const std::string& body, const std::string& id) {
    const std::string reply_to = inbox_ + std::to_string(next_request_++);
    if (std::cmp_greater(body.size(), natsConnection_GetMaxPayload(connection_.get()))) return false;
    natsMsg* raw = nullptr;
    demand(
        natsMsg_Create(&raw, subject.c_str(), reply_to.c_str(), body.data(), static_cast<int>(body.size())));
    const NatsMessage message(raw);
    if (!id.empty()) demand(natsMsgHeader_Set(raw, "Nats-Msg-Id", id.c_str()));
    const natsStatus status = natsConnection_PublishMsg(connection_.get(), raw);
    if (status == NATS_MAX_PAYLOAD) return false;
    demand(status);
    return true;
  }

  std::uint64_t request_of(const NatsMessage& reply) const {
    const std::string_view subject = natsMsg_GetSubject(reply.get());
    std::uint64_t number = std::numeric_limits<std::uint64_t>::max();
    std::from_chars(subject.data() + std::min(inbox_.size(), subject.size()), subject.data() + subject.size(),
                    number);
    return number;
  }

  // False if the server denied a request, which then gets no reply.
  bool await_reply(Deadline deadline) {
    std::uint64_t queued = 0;
    while (natsSubscription_QueuedMsgs(replies_.get(), &queued) != NATS_OK || queued == 0) {
      if (deadline.passed()) throw Error("no answer in time");
      if (last_error().empty()) {
        exchange(deadline.milliseconds_left());
      } else if (!exchange(denial_grace_ms) && natsConnection_Buffered(connection_.get()) == 0) {
        return false;
      }
    }
    return true;
  }

  // Null for "no responders", of which nats.c does not tell to which request it belongs.
  NatsMessage take_reply() {
    natsMsg* reply = nullptr;
    const natsStatus status = natsSubscription_NextMsg(&reply, replies_.get(), 1);
    if (status != NATS_NO_RESPONDERS) demand(status);
    return NatsMessage(reply);
  }

  // Only the last denial is known, and it sticks to the connection.
  [[noreturn]] void give_up_on_denial(Window window) const {
    const std::string denial = last_error();
    for (Publication* publication : window) {
      if (!publication->outcome &&
          denial.ends_with(fmt::format("\"{}\"", field_of(*publication->message, 0)))) {
        publication->outcome = Outcome::failed(denial);
      }
    }
    throw Error(denial);
  }

  // Writes and reads what the socket allows. True if anything was read.
  bool exchange(int patience_ms) {
    natsConnection* connection = connection_.get();
    demand_open();
    const bool writing = natsConnection_Buffered(connection) > 0;
    pollfd ready{socket_, static_cast<short>(writing ? POLLIN | POLLOUT : POLLIN), 0};
    if (::poll(&ready, 1, patience_ms) <= 0) return false;
    const bool readable = (ready.revents & ~POLLOUT) != 0;
    if (readable) {
      natsConnection_ProcessReadEvent(connection);
    } else {
      natsConnection_ProcessWriteEvent(connection);
    }
    demand_open();
    return readable;
  }

  bool is_open() const { return natsConnection_Status(connection_.get()) == NATS_CONN_STATUS_CONNECTED; }

  void demand_open() const {
    if (is_open()) return;
    const std::string reason = last_error();
    throw Error(reason.empty() ? "the server closed the connection" : reason);
  }

  std::string last_error() const {
    const char* text = nullptr;
    natsConnection_GetLastError(connection_.get(), &text);
    return text != nullptr ? text : "";
  }

  std::optional<std::string> subject_;
  int socket_ = -1;
  Handle<natsConnection, natsConnection_Destroy> connection_;
  Handle<natsSubscription, natsSubscription_Destroy> replies_;
  std::string inbox_;  // A reply's subject is this and the number of the request.
  std::uint64_t next_request_ = 0;
};

}  // namespace

std::unique_ptr<BrokerConnection> connect_nats(const NatsSettings& settings, Deadline deadline) {
  return std::make_unique<NatsConnection>(settings, deadline);
}

}  // namespace rowcall
