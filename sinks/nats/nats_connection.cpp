#include "sinks/nats/nats_connection.hpp"

#include <fmt/core.h>
#include <nats/nats.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <set>
#include <utility>
#include <vector>

#include "core/base64.hpp"
#include "core/error.hpp"
#include "core/handle.hpp"

namespace rowcall {
namespace {

using Options = Handle<natsOptions, natsOptions_Destroy>;
using NatsMessage = Handle<natsMsg, natsMsg_Destroy>;

// After a denial, how long a silence means that the other answers have all come.
constexpr int denial_grace_ms = 20;
// A leader that dies answers nothing that it had in hand. Sending that again is safe, since it has an id.
constexpr Duration longest_silence = std::chrono::seconds(5);

constexpr const char* sink_header = "rowcall-sink";

using Headers = std::vector<std::pair<const char*, std::string>>;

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
  const Json json = Json::try_parse(data_of(reply)).value_or(Json());
  return json.type() == Json::Type::object ? json : Json();
}

Reason no_stream_for(const std::string& subject) {
  return "no JetStream stream takes " + rendered_name("subject", subject);
}

std::int64_t number_in(const Json& object, std::string_view name) {
  const Json* number = object.find(name);
  return number != nullptr ? number->as_int().value_or(0) : 0;
}

// Whether the error is one of a server, an account or a stream that is full, busy or offline.
bool may_pass(const Json& error) {
  constexpr std::int64_t account_is_full = 10002;
  constexpr std::int64_t id_is_in_process = 10158;
  const std::int64_t status = number_in(error, "code");
  const std::int64_t code = number_in(error, "err_code");
  return status >= 500 || status == 429 || code == account_is_full || code == id_is_in_process;
}

bool is_duplicate(const NatsMessage& reply) {
  return data_of(reply).find(R"("duplicate":)") != std::string_view::npos;
}

Outcome outcome_of(const NatsMessage& reply, const std::string& subject) {
  const std::string_view data = data_of(reply);
  const auto lacks = [&](std::string_view text) { return data.find(text) == std::string_view::npos; };
  if (data.starts_with(R"({"stream":)") && lacks(R"("error":)") && !is_duplicate(reply))
    return Outcome::delivered();
  const Json answer = json_of(reply);
  if (const Json* error = answer.find("error")) {
    const Json* description = error->find("description");
    Reason reason{
        fmt::format("JetStream refused the message with error {}", number_in(*error, "err_code")),
        OutsideWords("JetStream refused the message: " + (description ? description : error)->text())};
    return may_pass(*error) ? Outcome::suspected_outage(std::move(reason))
                            : Outcome::failed(std::move(reason));
  }
  if (answer.find("stream") == nullptr)
    return Outcome::failed("the reply on " + rendered_name("subject", subject) + " is not from JetStream");
  // A cluster notes an id before it stores the message, and keeps the note even if it then refuses that.
  if (number_in(answer, "seq") == 0)
    return Outcome::suspected_outage("JetStream calls the message a duplicate, but has not stored it");
  return Outcome::delivered();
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

// From 3.9.2 on, nats.c leaves it to the event loop to close a socket that it has given up.
struct LoopSocket {
#if NATS_VERSION_NUMBER >= 0x030902
  ~LoopSocket() {
    if (was_given_up) natsConnection_ProcessCloseEvent(&number);
  }
#endif

  natsSock number = -1;
  bool was_given_up = false;
};

// Drives the socket itself, as nats.c's "event loop": its own threads would block in writes past a deadline.
class NatsConnection final : public BrokerConnection {
 public:
  NatsConnection(const NatsSettings& settings, Deadline deadline)
      : subject_(fixed_text(settings.subject)), sink_(settings.sink), shares_stream_(settings.shares_stream) {
    const Options options = options_for(settings, deadline);
    const auto attach = [](void** data, void* socket, natsConnection*, natsSock number) {
      *data = socket;
      static_cast<LoopSocket*>(socket)->number = number;
      return NATS_OK;
    };
    const auto read = [](void* socket, bool is_wanted) {
      static_cast<LoopSocket*>(socket)->was_given_up = !is_wanted;
      return NATS_OK;
    };
    demand(natsOptions_SetEventLoop(
        options.get(), &socket_, attach, read, [](void*, bool) { return NATS_OK; },
        [](void*) { return NATS_OK; }));
    natsConnection* connection = nullptr;
    const natsStatus status = natsConnection_Connect(&connection, options.get());
    connection_.reset(connection);
    demand(status);
    close_on_exec(socket_.number);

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
    ::shutdown(socket_.number, SHUT_RDWR);
    while (is_open()) natsConnection_ProcessReadEvent(connection_.get());
  }

  void publish(Window window, Deadline deadline) override {
    const std::uint64_t first = next_request_;
    const bool has_own_ids = *shares_stream_;
    std::size_t awaited = 0;
    std::vector<Duplicate> duplicates;
    for (Publication* publication : window) {
      const Message& message = *publication->message;
      if (request(field_of(message, 0), message.body, headers_of(message, has_own_ids))) {
        ++awaited;
      } else {
        publication->outcome = Outcome::failed(
            fmt::format("{} bytes and the id exceed the server's max_payload of {}", message.body.size(),
                        natsConnection_GetMaxPayload(connection_.get())));
      }
    }
    for (; awaited > 0; --awaited) {
      const Wait wait = await_reply(deadline);
      if (wait == Wait::silence) return;
      if (wait == Wait::denial) give_up_on_denial(window);
      const NatsMessage reply = take_reply();
      if (!reply) continue;
      const std::uint64_t index = request_of(reply) - first;
      if (index >= window.size() || window[index]->outcome) {
        ++awaited;  // A second reply, from a subscriber that is not JetStream.
      } else {
        Publication& answered = *window[index];
        Outcome outcome = outcome_of(reply, field_of(*answered.message, 0));
        if (answered.message->has_sibling && !has_own_ids && outcome.kind == Outcome::Kind::delivered &&
            is_duplicate(reply)) {
          duplicates.push_back({&answered, json_of(reply)});
          outcome = Outcome::suspected_outage("JetStream has seen the message's id, maybe from another sink");
        }
        answered.outcome = std::move(outcome);
      }
    }
    explain_no_responders(window, deadline);
    settle_duplicates(duplicates, deadline);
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
    switch (look_for_stream(*subject_, deadline)) {
      case StreamSearch::no_jetstream:
        return Problem{.message = "the server has no JetStream",
                       .hint = "start nats-server with --jetstream"};
      case StreamSearch::unavailable:
        return Problem{.message = "JetStream is not available"};
      case StreamSearch::not_found:
        return Problem{.message = no_stream_for(*subject_).reveal(),
                       .hint = "add the stream on the server; rowcall creates none"};
      default:
        return std::nullopt;  // A user who may publish need not be allowed to ask.
    }
  }

 private:
  enum class Wait { reply, denial, silence };
  enum class StreamSearch { found, not_found, denied, unavailable, no_jetstream };

  struct Duplicate {
    Publication* publication;
    Json acknowledgement;
  };

  struct ApiAnswer {
    Wait wait;
    std::optional<Json> json;  // Nothing also if nobody listens.
  };

  Headers headers_of(const Message& message, bool has_own_id) const {
    const std::string id = message.event->id.text();
    if (!message.has_sibling) return {{"Nats-Msg-Id", id}};
    return {{"Nats-Msg-Id", has_own_id ? id + '.' + sink_ : id}, {"rowcall-id", id}, {sink_header, sink_}};
  }

  ApiAnswer ask_api(const std::string& subject, const Json& question, Deadline deadline) {
    const std::uint64_t number = next_request_;
    request("$JS.API." + subject, question.dump(), {});
    for (;;) {
      const Wait wait = await_reply(deadline);
      const NatsMessage reply = wait == Wait::reply ? take_reply() : NatsMessage();
      if (!reply) return {wait};
      if (request_of(reply) == number) return {wait, json_of(reply)};
    }
  }

  StreamSearch look_for_stream(const std::string& subject, Deadline deadline) {
    const auto [wait, answer] = ask_api("STREAM.NAMES", Json::Object{{"subject", subject}}, deadline);
    if (wait != Wait::reply) return wait == Wait::denial ? StreamSearch::denied : StreamSearch::unavailable;
    if (!answer) return StreamSearch::no_jetstream;
    if (answer->find("error") != nullptr) return StreamSearch::unavailable;
    return number_in(*answer, "total") != 0 ? StreamSearch::found : StreamSearch::not_found;
  }

  // False also if the stream has let the message go, or the user may not read it.
  bool is_own_message(const Json& acknowledgement, Deadline deadline) {
    const Json answer = ask_api("STREAM.MSG.GET." + acknowledgement.at("stream").text(),
                                Json::Object{{"seq", number_in(acknowledgement, "seq")}}, deadline)
                            .json.value_or(Json());
    if (last_error().find("STREAM.MSG.GET") != std::string::npos) harmless_denial_ = last_error();
    const Json* message = answer.find("message");
    const Json* headers = message != nullptr ? message->find("hdrs") : nullptr;
    const std::string lines = headers != nullptr ? base64_decoded(headers->text()).value_or("") : "";
    return lines.find(fmt::format("\n{}: {}\r", sink_header, sink_)) != std::string::npos;
  }

  // One that may not be a repeat is left open, and so is sent again under an id of this sink's own.
  void settle_duplicates(const std::vector<Duplicate>& duplicates, Deadline deadline) {
    for (const auto& [publication, acknowledgement] : duplicates) {
      if (!*shares_stream_ && is_own_message(acknowledgement, deadline)) {
        publication->outcome = Outcome::delivered();
      } else {
        *shares_stream_ = true;
        publication->outcome.reset();
      }
    }
  }

  // Nobody listens to a subject without a stream, but neither to that of a stream without a leader.
  void explain_no_responders(Window window, Deadline deadline) {
    std::set<std::string> without_stream;
    for (Publication* publication : window) {
      if (publication->outcome) continue;
      const std::string& subject = field_of(*publication->message, 0);
      StreamSearch search = StreamSearch::not_found;
      try {
        if (!without_stream.contains(subject)) search = look_for_stream(subject, deadline);
      } catch (const Error& error) {
        settle_open(window,
                    Outcome::unreachable(Reason::quoting("JetStream is not available", error.what())));
        throw;
      }
      if (search == StreamSearch::denied) {
        settle_open(window, Outcome::suspected_outage(no_stream_for(subject) + ", or it has no leader"));
        throw Error(last_error());  // A denial sticks to the connection.
      }
      if (search != StreamSearch::not_found) {
        return settle_open(
            window, Outcome::unreachable(search == StreamSearch::found ? "the JetStream stream has no leader"
                                                                       : "JetStream is not available"));
      }
      without_stream.insert(subject);
      publication->outcome = Outcome::failed(no_stream_for(subject));
    }
  }

  // Queues it, unless it is too large.
  bool request(const std::string& subject, const std::string& body, const Headers& headers) {
    const std::string reply_to = inbox_ + std::to_string(next_request_++);
    if (std::cmp_greater(body.size(), natsConnection_GetMaxPayload(connection_.get()))) return false;
    natsMsg* raw = nullptr;
    demand(
        natsMsg_Create(&raw, subject.c_str(), reply_to.c_str(), body.data(), static_cast<int>(body.size())));
    const NatsMessage message(raw);
    for (const auto& [name, value] : headers) demand(natsMsgHeader_Set(raw, name, value.c_str()));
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

  // A request that the server denies gets no reply.
  Wait await_reply(Deadline deadline) {
    Deadline patience(longest_silence);
    std::uint64_t queued = 0;
    while (natsSubscription_QueuedMsgs(replies_.get(), &queued) != NATS_OK || queued == 0) {
      if (deadline.passed()) throw Error("no answer in time");
      if (natsConnection_Buffered(connection_.get()) > 0) patience = Deadline(longest_silence);
      if (patience.passed()) return Wait::silence;
      if (last_error().empty()) {
        exchange(std::min(deadline.milliseconds_left(), patience.milliseconds_left()));
      } else if (!exchange(denial_grace_ms) && natsConnection_Buffered(connection_.get()) == 0) {
        return Wait::denial;
      }
    }
    return Wait::reply;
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
        publication->outcome =
            rowcall::denial(subject_.has_value(),
                            {"the server denies the right to publish to its subject", OutsideWords(denial)});
      }
    }
    throw Error(denial);
  }

  // Writes and reads what the socket allows. True if anything was read.
  bool exchange(int patience_ms) {
    natsConnection* connection = connection_.get();
    demand_open();
    const bool writing = natsConnection_Buffered(connection) > 0;
    pollfd ready{socket_.number, static_cast<short>(writing ? POLLIN | POLLOUT : POLLIN), 0};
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
    return text != nullptr && text != harmless_denial_ ? text : "";
  }

  std::optional<std::string> subject_;
  std::string sink_;
  std::shared_ptr<std::atomic<bool>> shares_stream_;
  std::string harmless_denial_;  // It sticks to the connection, but concerns no message.
  LoopSocket socket_;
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
