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
#include <openssl/ssl.h>

#include <algorithm>
#include <map>

#include "core/error.hpp"
#include "core/handle.hpp"

namespace rowcall {
namespace {

constexpr amqp_channel_t channel = 1;
constexpr Duration longest_goodbye(200);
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
  auto* context = static_cast<SSL_CTX*>(amqp_ssl_socket_get_context(socket));
  if (files.ca_file.empty()) {
    SSL_CTX_set_default_verify_paths(context);
  } else if (amqp_ssl_socket_set_cacert(socket, files.ca_file.c_str()) != AMQP_STATUS_OK) {
    throw Error(fmt::format("{} holds no certificate", files.ca_file));
  }
  if (!files.client_cert.empty() && amqp_ssl_socket_set_key(socket, files.client_cert.c_str(),
                                                            files.client_key.c_str()) != AMQP_STATUS_OK) {
    throw Error(fmt::format("cannot use {} with the key in {}", files.client_cert, files.client_key));
  }
  // OpenSSL checks the name as part of the chain, since rabbitmq-c's own check knows no IP addresses.
  amqp_ssl_socket_set_verify_hostname(socket, 0);
  X509_VERIFY_PARAM* expected = SSL_CTX_get0_param(context);
  if (X509_VERIFY_PARAM_set1_ip_asc(expected, host.c_str()) != 1) {
    X509_VERIFY_PARAM_set1_host(expected, host.c_str(), host.size());
  }
  return socket;
}

// One channel in confirm mode. A message is delivered only once the broker has confirmed its delivery tag.
class AmqpConnection final : public BrokerConnection {
 public:
  AmqpConnection(AmqpSettings settings, Deadline deadline)
      : settings_(std::move(settings)), state_(amqp_new_connection()) {
    if (!state_) throw std::bad_alloc();
    open_socket(deadline);
    const SocketDeadline limit(socket(), deadline);
    const BrokerUrl& endpoint = settings_.endpoint;
    // No heartbeats: rabbitmq-c sends them only inside its calls, so the broker would drop an idle
    // connection.
    const int heartbeat = 0;
    demand(amqp_login(state(), endpoint.path.c_str(), channel, AMQP_DEFAULT_FRAME_SIZE, heartbeat,
                      AMQP_SASL_METHOD_PLAIN, endpoint.user.value_or("guest").c_str(),
                      endpoint.password.value_or("guest").c_str()));
    open_channel();
  }

  // Without a goodbye, the broker logs a warning.
  ~AmqpConnection() override {
    if (socket() < 0) return;
    // The time-out is for the answer. Sending blocks only after a time-out, which has shut the socket down.
    timeval patience = Deadline(longest_goodbye).time_left();
    amqp_set_rpc_timeout(state(), &patience);
    amqp_connection_close(state(), AMQP_REPLY_SUCCESS);
  }

  void publish(Window window, Deadline deadline) override {
    const SocketDeadline limit(socket(), deadline);
    const std::vector<Publication*> sent = with_an_exchange(window);
    const std::uint64_t first_tag = published_ + 1;
    for (const Publication* publication : sent) send(*publication->message);
    await_confirms(sent, first_tag);
  }

  void ping(Deadline deadline) override {
    const SocketDeadline limit(socket(), deadline);
    amqp_basic_qos(state(), channel, 0, 0, 0);
    demand(amqp_get_rpc_reply(state()));
  }

  std::optional<Problem> inspect(Deadline deadline) override {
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
  }

  void open_channel() {
    amqp_channel_open(state(), channel);
    demand(amqp_get_rpc_reply(state()));
    amqp_confirm_select(state(), channel);
    demand(amqp_get_rpc_reply(state()));
    published_ = 0;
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
      const std::string& exchange = field_of(*publication->message, amqp_exchange);
      if (!absences_.contains(exchange)) absences_.emplace(exchange, absence_of_exchange(exchange));
      if (const auto& absence = absences_[exchange]) {
        publication->outcome = Outcome::failed(*absence);
      } else {
        rest.push_back(publication);
      }
    }
    return rest;
  }

  void send(const Message& message) {
    const std::string id = message.event->id.text();
    amqp_basic_properties_t properties{};
    properties._flags =
        AMQP_BASIC_CONTENT_TYPE_FLAG | AMQP_BASIC_DELIVERY_MODE_FLAG | AMQP_BASIC_MESSAGE_ID_FLAG;
    properties.content_type = bytes_of(settings_.content_type);
    properties.delivery_mode = AMQP_DELIVERY_PERSISTENT;
    properties.message_id = bytes_of(id);
    demand(amqp_basic_publish(state(), channel, bytes_of(field_of(message, amqp_exchange)),
                              bytes_of(field_of(message, amqp_routing_key)), /*mandatory=*/1, 0, &properties,
                              bytes_of(message.body)));
    ++published_;
  }

  void await_confirms(Window sent, std::uint64_t first_tag) {
    // A returned message has its outcome before its confirm, which must be read all the same.
    std::map<std::uint64_t, Publication*> unconfirmed;
    for (Publication* publication : sent)
      unconfirmed.emplace_hint(unconfirmed.end(), first_tag++, publication);
    const auto confirm = [&](const auto& answer, const Outcome& outcome) {
      const auto end = unconfirmed.upper_bound(answer.delivery_tag);
      auto entry = answer.multiple ? unconfirmed.begin() : unconfirmed.lower_bound(answer.delivery_tag);
      for (; entry != end; entry = unconfirmed.erase(entry)) {
        if (!entry->second->outcome) entry->second->outcome = outcome;
      }
    };

    while (!unconfirmed.empty()) {
      amqp_maybe_release_buffers(state());
      amqp_frame_t frame;
      demand(amqp_simple_wait_frame(state(), &frame));
      if (frame.frame_type != AMQP_FRAME_METHOD) continue;
      const amqp_method_t& method = frame.payload.method;
      switch (method.id) {
        case AMQP_BASIC_ACK_METHOD:
          confirm(fields_of<amqp_basic_ack_t>(method), Outcome::delivered());
          break;
        case AMQP_BASIC_NACK_METHOD:
          confirm(fields_of<amqp_basic_nack_t>(method),
                  Outcome::failed("the broker rejected the message, as it does when a queue is full"));
          break;
        case AMQP_BASIC_RETURN_METHOD:
          fail_returned(fields_of<amqp_basic_return_t>(method), sent);
          break;
        case AMQP_CHANNEL_CLOSE_METHOD:
          if (sent.size() == 1) {
            sent.front()->outcome =
                Outcome::failed(text_of(fields_of<amqp_channel_close_t>(method).reply_text));
          }
          absences_.clear();
          replace_closed_channel();
          return;
        case AMQP_CONNECTION_CLOSE_METHOD:
          throw Error(text_of(fields_of<amqp_connection_close_t>(method).reply_text));
        default:
          break;
      }
    }
  }

  // RabbitMQ confirms a message that it could not route. Only the return that comes first reveals it.
  void fail_returned(const amqp_basic_return_t& returned, Window sent) {
    const std::string reason =
        fmt::format("no queue takes routing key \"{}\" from exchange \"{}\": {}",
                    text_of(returned.routing_key), text_of(returned.exchange), text_of(returned.reply_text));
    amqp_frame_t header;
    demand(amqp_simple_wait_frame(state(), &header));
    if (header.frame_type != AMQP_FRAME_HEADER) throw Error("a returned message has no properties");
    const auto& properties = *static_cast<const amqp_basic_properties_t*>(header.payload.properties.decoded);
    const bool has_id = (properties._flags & AMQP_BASIC_MESSAGE_ID_FLAG) != 0;
    const auto id = EventId::parse(has_id ? text_of(properties.message_id) : "");
    const auto publication =
        std::ranges::find_if(sent, [&](auto* each) { return each->message->event->id == id; });
    if (publication == sent.end()) throw Error("the broker returned an unknown message");
    (*publication)->outcome = Outcome::failed(reason);
  }

  AmqpSettings settings_;
  Handle<amqp_connection_state_t_, amqp_destroy_connection> state_;
  std::uint64_t published_ = 0;  // On this channel; confirms count the same way.
  std::map<std::string, std::optional<std::string>> absences_;  // By exchange; nothing for one that exists.
};

}  // namespace

std::unique_ptr<BrokerConnection> connect_amqp(const AmqpSettings& settings, Deadline deadline) {
  return std::make_unique<AmqpConnection>(settings, deadline);
}

}  // namespace rowcall
