#include <fmt/core.h>
#include <hiredis.h>

#include <array>
#include <limits>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "sinks/broker/broker.hpp"
#include "sinks/broker/broker_url.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

constexpr UrlScheme redis_scheme{"redis", "rediss", 6379, 6379};

struct RedisSettings {
  BrokerUrl endpoint;
  bool is_list = false;
  Template key;
  std::string max_length;  // Empty for no limit.

  std::string_view kind() const { return is_list ? "list" : "stream"; }
};

struct Reply {
  Handle<redisReply, freeReplyObject> raw;

  bool is_error() const { return raw->type == REDIS_REPLY_ERROR; }
  std::string_view text() const { return {raw->str, raw->len}; }
};

class RedisConnection final : public BrokerConnection {
 public:
  RedisConnection(RedisSettings settings, Deadline deadline)
      : settings_(std::move(settings)),
        context_(redisConnectWithTimeout(settings_.endpoint.host.c_str(), settings_.endpoint.port,
                                         deadline.time_left())) {
    if (!context_) throw std::bad_alloc();
    if (context_->err != 0) throw Error(context_->errstr);
    close_on_exec(context_->fd);
    log_in(deadline);
    ping(deadline);
  }

  void publish(Window window, Deadline deadline) override {
    const SocketDeadline limit(context_->fd, deadline);
    for (const Publication* publication : window) queue_message(*publication->message);
    bool demoted = false;
    for (Publication* publication : window) {
      Reply reply = read();
      if (settings_.is_list && !settings_.max_length.empty()) {
        Reply trimmed = read();
        if (!reply.is_error()) reply = std::move(trimmed);
      }
      if (!reply.is_error()) {
        publication->outcome = Outcome::delivered();
        continue;
      }
      demoted = demoted || reply.text().starts_with("READONLY");
      publication->outcome =
          Outcome::failed(fmt::format("Redis refused the write to {} \"{}\": {}", settings_.kind(),
                                      field_of(*publication->message, 0), reply.text()));
      // Redis hangs up after this, which the next message must not be blamed for.
      if (reply.text().starts_with("ERR Protocol error")) throw Error(std::string(reply.text()));
    }
    // After a failover, a new connection may find the new primary under the same name.
    if (demoted) throw Error("the server is a replica");
  }

  // This also finds a server that wants a password, or is still loading its data.
  void ping(Deadline deadline) override {
    const SocketDeadline limit(context_->fd, deadline);
    queue("PING");
    const Reply reply = read();
    if (reply.is_error() && !reply.text().starts_with("NOPERM")) throw Error(std::string(reply.text()));
  }

  std::optional<Problem> inspect(Deadline deadline) override {
    const auto key = fixed_text(settings_.key);
    if (!key) return std::nullopt;
    const SocketDeadline limit(context_->fd, deadline);
    queue("TYPE", *key);
    const Reply type = read();
    if (type.is_error() || type.text() == "none" || type.text() == settings_.kind()) return std::nullopt;
    return Problem{
        .message = fmt::format("key \"{}\" holds a {}, not a {}", *key, type.text(), settings_.kind()),
        .hint = "choose another name, or delete that key"};
  }

 private:
  void log_in(Deadline deadline) {
    const SocketDeadline limit(context_->fd, deadline);
    const auto demand = [&](const auto&... words) {
      queue(words...);
      if (const Reply reply = read(); reply.is_error()) throw Error(std::string(reply.text()));
    };
    const BrokerUrl& endpoint = settings_.endpoint;
    if (endpoint.password && endpoint.user) {
      demand("AUTH", *endpoint.user, *endpoint.password);
    } else if (endpoint.password) {
      demand("AUTH", *endpoint.password);
    }
    if (!endpoint.path.empty()) demand("SELECT", endpoint.path);
  }

  void queue_message(const Message& message) {
    const std::string& key = field_of(message, 0);
    const std::string& limit = settings_.max_length;
    if (settings_.is_list) {
      queue("RPUSH", key, message.body);
      if (!limit.empty()) queue("LTRIM", key, "-" + limit, "-1");
    } else if (limit.empty()) {
      queue("XADD", key, "*", "id", message.event->id.text(), "body", message.body);
    } else {
      queue("XADD", key, "MAXLEN", limit, "*", "id", message.event->id.text(), "body", message.body);
    }
  }

  // Each word is sent with its length, so that none can be read as syntax.
  template <typename... Words>
  void queue(const Words&... words) {
    std::array starts{std::string_view(words).data()...};
    const std::array sizes{std::string_view(words).size()...};
    if (redisAppendCommandArgv(context_.get(), sizeof...(words), starts.data(), sizes.data()) != REDIS_OK) {
      throw Error(context_->errstr);
    }
  }

  // Sends all that is queued first.
  Reply read() {
    void* reply = nullptr;
    if (redisGetReply(context_.get(), &reply) != REDIS_OK) throw Error(context_->errstr);
    return {Handle<redisReply, freeReplyObject>(static_cast<redisReply*>(reply))};
  }

  RedisSettings settings_;
  Handle<redisContext, redisFree> context_;
};

class Redis final : public Broker {
 public:
  explicit Redis(RedisSettings settings) : settings_(std::move(settings)) {}

  std::string address() const override {
    const BrokerUrl& endpoint = settings_.endpoint;
    return endpoint.path.empty() ? endpoint.address : endpoint.address + "/" + endpoint.path;
  }

  void route(Scope& scope, Message& message) const override {
    message.fields.emplace_back(settings_.key.render(scope, Escaping::name));
  }

  std::string describe(const Message& message) const override {
    std::string lines = fmt::format("{}: {}\n", settings_.kind(), field_of(message, 0));
    if (!settings_.is_list) lines += fmt::format("id: {}\n", message.event->id.text());
    return lines;
  }

  std::unique_ptr<BrokerConnection> connect(Deadline deadline) const override {
    return std::make_unique<RedisConnection>(settings_, deadline);
  }

 private:
  RedisSettings settings_;
};

BrokerUrl read_redis_url(Section& section) {
  BrokerUrl endpoint = read_broker_url(section, redis_scheme).value_or(BrokerUrl());
  if (endpoint.secure) {
    section.error("url", "rediss:// is not supported, because hiredis 0.14 has no TLS",
                  "run a TLS tunnel such as stunnel on this host, and point a redis:// url at it");
  }
  if (endpoint.user && !endpoint.password) {
    hide(*endpoint.user);
    section.error("url", "url has a user but no password",
                  "a password alone is written redis://:PASSWORD@HOST");
  }
  if (endpoint.path.find_first_not_of("0123456789") != std::string::npos) {
    section.error("url", "the path of url must be a database number", "for example, redis://localhost/2");
  }
  return endpoint;
}

}  // namespace

std::unique_ptr<Sink> parse_redis_sink(const SinkInput& input) {
  Section& section = input.section;
  RedisSettings settings{.endpoint = read_redis_url(section), .is_list = section.has("list")};
  if (section.has("stream") == settings.is_list) {
    section.error("list", "give either stream or list", "for example, stream = \"orders\"");
  }
  if (auto key = section.text_template(settings.kind())) {
    if (fixed_text(*key) == "") section.error(settings.kind(), fmt::format("{} is empty", settings.kind()));
    settings.key = std::move(*key);
  }
  if (const auto limit = section.integer("max_length", 1, std::numeric_limits<std::int64_t>::max())) {
    settings.max_length = std::to_string(*limit);
  }
  return broker_sink(input.settings, std::make_shared<Redis>(std::move(settings)));
}

}  // namespace rowcall
