#include "sinks/amqp/amqp_connection.hpp"

// Since 0.12 these are deprecated names of the headers in rabbitmq-c/.
#if __has_include(<rabbitmq-c/amqp.h>)
#include <rabbitmq-c/amqp.h>
#include <rabbitmq-c/ssl_socket.h>
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp.h>
#include <amqp_ssl_socket.h>
#include <amqp_tcp_socket.h>
#endif
#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <map>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/log.hpp"
#include "sinks/broker/tls.hpp"

namespace rowcall {
namespace {

constexpr amqp_channel_t channel = 1;
constexpr amqp_channel_t probe_channel = 2;
constexpr Duration longest_goodbye(200);
// A sink's growing pauses would outlast an idle connection, and a blocked one must be kept.
constexpr Duration longest_blocked_pause = std::chrono::seconds(5);
constexpr std::size_t most_known_exchanges = 1000;

amqp_bytes_t bytes_of(std::string_view text) {
  return {text.size(), const_cast<char*>(text.data())};
}

std::string text_of(amqp_bytes_t bytes) {
  return {static_cast<const char*>(bytes.bytes), bytes.len};
}

template <typename Fields>
const Fields& fields_of(const amqp_method_t& method) {
  return *static_cast<const Fields*>(method.decoded);
}

void demand(int status) {
  if (status != AMQP_STATUS_OK) throw Error(amqp_error_string2(status));
}

void demand(const amqp_rpc_reply_t& reply) {
  if (reply.reply_type == AMQP_RESPONSE_NORMAL) return;
  if (reply.reply_type != AMQP_RESPONSE_SERVER_EXCEPTION)
    throw Error(amqp_error_string2(reply.library_error));
  throw Error(text_of(reply.reply.id == AMQP_CHANNEL_CLOSE_METHOD
                          ? fields_of<amqp_channel_close_t>(reply.reply).reply_text
                          : fields_of<amqp_connection_close_t>(reply.reply).reply_text));
}

amqp_socket_t* new_tls_socket(amqp_connection_state_t state, const std::string& host, const TlsFiles& files) {
  amqp_socket_t* socket = amqp_ssl_socket_new(state);
  if (socket == nullptr) throw Error("cannot set up TLS");
  configure_tls(static_cast<SSL_CTX*>(amqp_ssl_socket_get_context(socket)), host, files);
  // OpenSSL checks the name as part of the chain, since rabbitmq-c's own check knows no IP addresses.
  amqp_ssl_socket_set_verify_hostname(socket, 0);
  return socket;
}

// A blocked connection cannot be pinged, so only TCP can find that its broker is gone.
void keep_alive(int socket) {
  for (const auto& [option, value] : {std::pair(TCP_KEEPIDLE, 60), {TCP_KEEPINTVL, 10}, {TCP_KEEPCNT, 3}})
    ::setsockopt(socket, IPPROTO_TCP, option, &value, sizeof value);
}

// Publishes on one channel in confirm mode. A message is delivered only once the broker has confirmed its
// delivery tag.
//
// A broker with a memory or disk alarm blocks the connection, and takes what was sent when the alarm ends.
// So a message may outlive its try: it is not sent again on this connection, and a later try gets its
// outcome.
class AmqpConnection final : public BrokerConnection {
 public:
  AmqpConnection(AmqpSettings settings, Deadline deadline)
      : settings_(std::move(settings)), state_(amqp_new_connection()) {
    if (!state_) throw std::bad_alloc();
    open_socket(deadline);
    const SocketDeadline limit(socket(), deadline);
    log_in();
    open_channel();
    probe_for_alarm();
  }

  // Without a goodbye, the broker logs a warning.
  ~AmqpConnection() override {
    if (socket() < 0 || block_) return;
    // The time-out is for the answer. Sending blocks only after a time-out, which has shut the socket down.
    timeval patience = Deadline(longest_goodbye).time_left();
    amqp_set_rpc_timeout(state(), &patience);
    amqp_connection_close(state(), AMQP_REPLY_SUCCESS);
  }

  void publish(Window window, Deadline deadline) override {
    const SocketDeadline limit(socket(), deadline);
    try {
      read_available();
      await_confirms();
      hand_out_outcomes(window);
      if (!block_) send_open(window);
    } catch (const Error&) {
      read_last_words();
      hand_out_outcomes(window);
      throw;
    }
    hand_out_outcomes(window);
  }

  void ping(Deadline deadline) override {
    const SocketDeadline limit(socket(), deadline);
    round_trip();
  }

  std::optional<Problem> inspect(Deadline deadline) override {
    if (block_) return Problem{.message = block_->reason, .hint = "runs wait until its alarm has cleared"};
    const SocketDeadline limit(socket(), deadline);
    const auto exchange = fixed_text(settings_.exchange);
    const auto queue = fixed_text(settings_.routing_key);
    std::optional<std::string> absence;
    if (exchange == "" && queue) {
      amqp_queue_declare(state(), channel, bytes_of(*queue), /*passive=*/1, 0, 0, 0, amqp_empty_table);
      absence = absence_in_reply();
    } else if (exchange) {
      absence = absence_of_exchange(*exchange);
    }
    if (!absence) return std::nullopt;
    return Problem{.message = *absence, .hint = "declare it on the broker; rowcall creates none"};
  }

 private:
  struct Unconfirmed {
    std::string id;
    std::optional<Outcome> returned;  // This comes before the confirm.
  };
  struct Block {
    std::string reason;
    Stopwatch::time_point start = Stopwatch::now();
  };

  amqp_connection_state_t state() const { return state_.get(); }
  int socket() const { return amqp_get_sockfd(state()); }

  void open_socket(Deadline deadline) {
    const BrokerUrl& endpoint = settings_.endpoint;
    amqp_socket_t* transport = endpoint.secure ? new_tls_socket(state(), endpoint.host, settings_.tls)
                                               : amqp_tcp_socket_new(state());
    if (transport == nullptr) throw std::bad_alloc();
    timeval patience = deadline.time_left();
    const int status = amqp_socket_open_noblock(transport, endpoint.host.c_str(), endpoint.port, &patience);
    if (status == AMQP_STATUS_SOCKET_ERROR) throw Error("the connection was refused, or has no route");
    demand(status);
    close_on_exec(socket());
    keep_alive(socket());
  }

  void log_in() {
    amqp_table_entry_t blocked{bytes_of("connection.blocked"), {AMQP_FIELD_KIND_BOOLEAN, {.boolean = 1}}};
    amqp_table_entry_t capabilities{bytes_of("capabilities"),
                                    {AMQP_FIELD_KIND_TABLE, {.table = {1, &blocked}}}};
    const amqp_table_t properties{1, &capabilities};
    const BrokerUrl& endpoint = settings_.endpoint;
    // No heartbeats: rabbitmq-c sends them only inside its calls, so the broker would drop an idle
    // connection.
    const int heartbeat = 0;
    demand(amqp_login_with_properties(state(), endpoint.path.c_str(), probe_channel, AMQP_DEFAULT_FRAME_SIZE,
                                      heartbeat, &properties, AMQP_SASL_METHOD_PLAIN,
                                      endpoint.user.value_or("guest").c_str(),
                                      endpoint.password.value_or("guest").c_str()));
  }

  bool is_rabbitmq() const {
    const amqp_table_t* properties = amqp_get_server_properties(state());
    return std::ranges::any_of(
        std::span(properties->entries, properties->num_entries), [](const auto& entry) {
          return text_of(entry.key) == "product" && entry.value.kind == AMQP_FIELD_KIND_UTF8 &&
                 text_of(entry.value.value.bytes) == "RabbitMQ";
        });
  }

  // RabbitMQ tells of an alarm only when a message begins, and each new connection would leave it another
  // copy of the first messages. So one is begun on a spare channel, and never gets its body.
  void probe_for_alarm() {
    if (!is_rabbitmq() || amqp_get_channel_max(state()) < probe_channel) return;
    amqp_channel_open(state(), probe_channel);
    demand(amqp_get_rpc_reply(state()));
    amqp_basic_publish_t method{};
    demand(amqp_send_method(state(), probe_channel, AMQP_BASIC_PUBLISH_METHOD, &method));
    amqp_basic_properties_t properties{};
    const amqp_frame_t header{
        AMQP_FRAME_HEADER,
        probe_channel,
        {.properties = {.class_id = AMQP_BASIC_CLASS, .body_size = 1, .decoded = &properties}}};
    demand(amqp_send_frame(state(), &header));
    round_trip();
  }

  // A blocked connection gets no answer.
  void round_trip() {
    read_available();
    if (block_) return;
    amqp_basic_qos_t request{};
    demand(amqp_send_method(state(), channel, AMQP_BASIC_QOS_METHOD, &request));
    awaits_pong_ = true;
    while (awaits_pong_ && !block_) read_frame(nullptr);
  }

  void open_channel() {
    amqp_channel_open(state(), channel);
    demand(amqp_get_rpc_reply(state()));
    amqp_confirm_select(state(), channel);
    demand(amqp_get_rpc_reply(state()));
    published_ = 0;
    unconfirmed_.clear();
    awaits_pong_ = false;
  }

  // The broker reports an error by closing the channel.
  void replace_closed_channel() {
    amqp_channel_close_ok_t agreement{};
    demand(amqp_send_method(state(), channel, AMQP_CHANNEL_CLOSE_OK_METHOD, &agreement));
    open_channel();
  }

  // The broker's words, if the last request was for something that does not exist.
  std::optional<std::string> absence_in_reply() {
    const amqp_rpc_reply_t reply = amqp_get_rpc_reply(state());
    if (reply.reply_type != AMQP_RESPONSE_SERVER_EXCEPTION || reply.reply.id != AMQP_CHANNEL_CLOSE_METHOD) {
      demand(reply);
      return std::nullopt;
    }
    const auto& close = fields_of<amqp_channel_close_t>(reply.reply);
    std::optional<std::string> absence;
    if (close.reply_code == AMQP_NOT_FOUND) absence = text_of(close.reply_text);
    replace_closed_channel();
    return absence;
  }

  std::optional<std::string> absence_of_exchange(const std::string& name) {
    if (name.empty()) return std::nullopt;
    amqp_exchange_declare(state(), channel, bytes_of(name), bytes_of("direct"), /*passive=*/1, 0, 0, 0,
                          amqp_empty_table);
    return absence_in_reply();
  }

  // Publishing to a missing exchange would close the channel, and leave the messages before it in doubt.
  std::vector<Publication*> with_an_exchange(Window window) {
    if (absences_.size() > most_known_exchanges) absences_.clear();
    std::erase_if(absences_, [](const auto& entry) { return entry.second.has_value(); });
    std::vector<Publication*> rest;
    for (Publication* publication : window) {
      if (publication->outcome) continue;
      const std::string& exchange = field_of(*publication->message, amqp_exchange);
      if (!absences_.contains(exchange)) absences_.emplace(exchange, absence_of_exchange(exchange));
      if (const auto& absence = absences_[exchange]) {
        publication->outcome = Outcome::failed({"its exchange does not exist", OutsideWords(*absence)});
      } else {
        rest.push_back(publication);
      }
    }
    return rest;
  }

  void send_open(Window window) {
    for (const Publication* publication : with_an_exchange(window)) {
      send(*publication->message);
      // Writing on to a broker that has stopped reading would hang. A new channel has published nothing.
      read_available();
      if (block_ || published_ == 0) return;
    }
    await_confirms();
  }

  void send(const Message& message) {
    std::string id = message.event->id.text();
    amqp_basic_properties_t properties{};
    properties._flags =
        AMQP_BASIC_CONTENT_TYPE_FLAG | AMQP_BASIC_DELIVERY_MODE_FLAG | AMQP_BASIC_MESSAGE_ID_FLAG;
    properties.content_type = bytes_of(settings_.content_type);
    properties.delivery_mode = AMQP_DELIVERY_PERSISTENT;
    properties.message_id = bytes_of(id);
    demand(amqp_basic_publish(state(), channel, bytes_of(field_of(message, amqp_exchange)),
                              bytes_of(field_of(message, amqp_routing_key)), /*mandatory=*/1, 0, &properties,
                              bytes_of(message.body)));
    unconfirmed_.emplace_hint(unconfirmed_.end(), ++published_, Unconfirmed{std::move(id)});
  }

  void hand_out_outcomes(Window window) {
    for (Publication* publication : window) {
      if (outcomes_.empty()) break;
      if (auto known = outcomes_.extract(publication->message->event->id.text()))
        publication->outcome = std::move(known.mapped());
    }
    if (!block_) return;
    const bool is_lasting = since(block_->start) > longest_blocked_pause;
    settle_open(window, Outcome::unreachable(block_->reason, is_lasting ? std::optional(longest_blocked_pause)
                                                                        : std::nullopt));
  }

  void await_confirms() {
    while (!unconfirmed_.empty() && !block_) read_frame(nullptr);
  }

  void read_available() {
    timeval none{};
    while (read_frame(&none)) {
    }
  }

  // The notice of a block may lie unread behind a write or a request that the block made hang.
  void read_last_words() {
    try {
      read_available();
    } catch (const Error& error) {
      log::write(log::Level::debug, {}, fmt::format("rabbitmq-c: {}", error.what()));
    }
  }

  // False if none came within `patience`; null waits for one.
  bool read_frame(timeval* patience) {
    amqp_maybe_release_buffers(state());
    amqp_frame_t frame;
    const int status = amqp_simple_wait_frame_noblock(state(), &frame, patience);
    if (status == AMQP_STATUS_TIMEOUT) return false;
    demand(status);
    if (frame.frame_type == AMQP_FRAME_METHOD && frame.channel != probe_channel) note(frame.payload.method);
    return true;
  }

  void note(const amqp_method_t& method) {
    switch (method.id) {
      case AMQP_BASIC_ACK_METHOD:
        return confirm(fields_of<amqp_basic_ack_t>(method), Outcome::delivered());
      case AMQP_BASIC_NACK_METHOD:
        return confirm(fields_of<amqp_basic_nack_t>(method),
                       Outcome::failed("the broker rejected the message, as it does when a queue is full"));
      case AMQP_BASIC_RETURN_METHOD:
        return fail_returned(fields_of<amqp_basic_return_t>(method));
      case AMQP_BASIC_QOS_OK_METHOD:
        awaits_pong_ = false;
        return;
      case AMQP_CONNECTION_BLOCKED_METHOD:
        block_ = Block{"the broker blocks publishers: " +
                       text_of(fields_of<amqp_connection_blocked_t>(method).reason)};
        return;
      case AMQP_CONNECTION_UNBLOCKED_METHOD:
        return block_.reset();
      case AMQP_CHANNEL_CLOSE_METHOD:
        // The message that closes a channel is never confirmed.
        if (unconfirmed_.size() == 1) {
          const auto& close = fields_of<amqp_channel_close_t>(method);
          const Reason reason{fmt::format("the broker refused the message with code {}", close.reply_code),
                              OutsideWords(text_of(close.reply_text))};
          const bool is_fixed = fixed_text(settings_.exchange) && fixed_text(settings_.routing_key);
          outcomes_[unconfirmed_.begin()->second.id] =
              close.reply_code == AMQP_ACCESS_REFUSED ? denial(is_fixed, reason) : Outcome::failed(reason);
        }
        absences_.clear();
        return replace_closed_channel();
      case AMQP_CONNECTION_CLOSE_METHOD:
        throw Error(text_of(fields_of<amqp_connection_close_t>(method).reply_text));
      default:
        return;
    }
  }

  template <typename Answer>
  void confirm(const Answer& answer, const Outcome& outcome) {
    const auto end = unconfirmed_.upper_bound(answer.delivery_tag);
    auto entry = answer.multiple ? unconfirmed_.begin() : unconfirmed_.lower_bound(answer.delivery_tag);
    for (; entry != end; entry = unconfirmed_.erase(entry))
      outcomes_[entry->second.id] = entry->second.returned.value_or(outcome);
  }

  // RabbitMQ confirms a message that it could not route. Only the return that comes first reveals it.
  void fail_returned(const amqp_basic_return_t& returned) {
    const Reason reason = "no queue takes " + rendered_name("routing key", text_of(returned.routing_key)) +
                          " from " + rendered_name("exchange", text_of(returned.exchange)) +
                          Reason("", OutsideWords(": " + text_of(returned.reply_text)));
    amqp_frame_t header;
    demand(amqp_simple_wait_frame(state(), &header));
    if (header.frame_type != AMQP_FRAME_HEADER) throw Error("a returned message has no properties");
    const auto& properties = *static_cast<const amqp_basic_properties_t*>(header.payload.properties.decoded);
    const bool has_id = (properties._flags & AMQP_BASIC_MESSAGE_ID_FLAG) != 0;
    const std::string id = has_id ? text_of(properties.message_id) : "";
    const auto sent =
        std::ranges::find_if(unconfirmed_, [&](const auto& each) { return each.second.id == id; });
    if (sent == unconfirmed_.end()) throw Error("the broker returned an unknown message");
    sent->second.returned = Outcome::failed(reason);
  }

  AmqpSettings settings_;
  Handle<amqp_connection_state_t_, amqp_destroy_connection> state_;
  std::uint64_t published_ = 0;                       // On this channel; confirms count the same way.
  std::map<std::uint64_t, Unconfirmed> unconfirmed_;  // By delivery tag.
  std::map<std::string, Outcome> outcomes_;           // By event id, until a try takes them.
  std::optional<Block> block_;
  bool awaits_pong_ = false;
  std::map<std::string, std::optional<std::string>> absences_;  // By exchange; nothing for one that exists.
};

}  // namespace

std::unique_ptr<BrokerConnection> connect_amqp(const AmqpSettings& settings, Deadline deadline) {
  return std::make_unique<AmqpConnection>(settings, deadline);
}

}  // namespace rowcall
