#include "sinks/redis/redis_connection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "sinks/redis/redis_client.hpp"

namespace rowcall {
namespace {

using RedisKind = RedisSettings::Kind;

// These errors tell of the server's state, whatever is written.
bool is_unavailable(const RedisReply& reply) {
  constexpr std::array<std::string_view, 9> codes{"BUSY",       "CLUSTERDOWN", "LOADING",
                                                  "MASTERDOWN", "MISCONF",     "NOAUTH",
                                                  "NOREPLICAS", "READONLY",    "TRYAGAIN"};
  return std::ranges::find(codes, reply.code()) != codes.end();
}

// A large value counts as used memory while its command is judged, so it can draw this error by itself.
bool is_out_of_memory(const RedisReply& reply) {
  return reply.code() == "OOM";
}

// An error's text may quote the command's arguments, so a sentence gets only its code, if that is Redis's
// own.
Reason reason_in(const RedisReply& error) {
  constexpr std::array<std::string_view, 7> codes{"ERR",       "NOPERM", "OOM", "WRONGPASS",
                                                  "WRONGTYPE", "MOVED",  "ASK"};
  const bool is_known = is_unavailable(error) || std::ranges::count(codes, error.code()) > 0;
  return {std::string(is_known ? error.code() : "an unknown error"), OutsideWords(std::string(error.text()))};
}

constexpr const char* is_cluster =
    "the server is a node of a Redis Cluster, and rowcall does not follow its redirections to other nodes";

Reason refusal_of_writes(const RedisReply& reply) {
  return "Redis takes no writes: " + reason_in(reply);
}

class RedisConnection final : public BrokerConnection {
 public:
  RedisConnection(RedisSettings settings, Deadline deadline)
      : settings_(std::move(settings)), client_(settings_.endpoint, settings_.tls, deadline) {
    log_in(deadline);
    ping(deadline);
  }

  void publish(Window window, Deadline deadline) override {
    const SocketDeadline limit(client_.socket(), deadline);
    std::vector<std::size_t> counts;
    counts.reserve(window.size());
    for (const Publication* publication : window) {
      const Message& message = *publication->message;
      const std::string id = message.event->id.text();
      const std::vector<RedisCommand> commands = commands_of(message, id);
      for (const RedisCommand& command : commands) client_.queue(command);
      counts.push_back(commands.size());
    }
    bool must_reconnect = false;
    for (std::size_t at = 0; at < window.size(); ++at) {
      const std::optional<RedisReply> error = first_error(counts[at]);
      window[at]->outcome = error ? outcome_of(*error, *window[at]->message) : Outcome::delivered();
      if (!error) continue;
      must_reconnect = must_reconnect || is_unavailable(*error);
      // Redis hangs up after this, which the next message must not be blamed for.
      if (error->text().starts_with("ERR Protocol error")) throw Error(reason_in(*error));
    }
    // After a failover, a new connection may find the new primary under the same name.
    if (must_reconnect) throw Error("the server takes no writes");
  }

  // This also finds a server that wants a password, or is still loading its data.
  void ping(Deadline deadline) override {
    const SocketDeadline limit(client_.socket(), deadline);
    const RedisReply reply = client_.call({"PING"});
    if (reply.is_error() && reply.code() != "NOPERM") throw Error(reason_in(reply));
  }

  std::optional<Problem> inspect(Deadline deadline) override {
    const SocketDeadline limit(client_.socket(), deadline);
    const std::string mode = said_in_hello("mode");
    if (mode == "cluster")
      return Problem{.message = is_cluster,
                     .hint = "point url at a server without cluster mode, or at a proxy for the cluster"};
    if (mode == "sentinel")
      return Problem{.message = "the server is a Sentinel, which holds no data",
                     .hint = "point url at the primary"};
    if (auto problem = wrong_type()) return problem;
    return refusal_of_a_write();
  }

 private:
  void log_in(Deadline deadline) {
    const SocketDeadline limit(client_.socket(), deadline);
    const auto demand = [&](const RedisCommand& command) {
      if (const RedisReply reply = client_.call(command); reply.is_error()) throw Error(reason_in(reply));
    };
    const BrokerUrl& endpoint = settings_.endpoint;
    if (endpoint.password && endpoint.user) {
      demand({"AUTH", *endpoint.user, *endpoint.password});
    } else if (endpoint.password) {
      demand({"AUTH", *endpoint.password});
    }
    if (endpoint.path.empty()) return;
    // This command has neither a row nor a secret for the answer to quote.
    if (const RedisReply reply = client_.call({"SELECT", endpoint.path}); reply.is_error())
      throw Error(std::string(reply.text()));
  }

  std::vector<RedisCommand> commands_of(const Message& message, std::string_view id) const {
    std::vector<RedisCommand> commands;
    if (const auto& removed = message.fields[redis_removed]) commands.push_back({"DEL", *removed});
    const auto& key = message.fields[redis_written];
    if (!key) return commands;
    const std::string& limit = settings_.max_length;
    if (settings_.kind == RedisKind::key) {
      RedisCommand& set = commands.emplace_back(RedisCommand{"SET", *key, message.body});
      if (!settings_.ttl_milliseconds.empty()) set.insert(set.end(), {"PX", settings_.ttl_milliseconds});
    } else if (settings_.kind == RedisKind::list) {
      commands.push_back({"RPUSH", *key, message.body});
      if (!limit.empty()) commands.push_back({"LTRIM", *key, first_kept_, "-1"});
    } else if (limit.empty()) {
      commands.push_back({"XADD", *key, "*", "id", id, "body", message.body});
    } else {
      commands.push_back({"XADD", *key, "MAXLEN", limit, "*", "id", id, "body", message.body});
    }
    return commands;
  }

  // Reads the replies to one message.
  std::optional<RedisReply> first_error(std::size_t replies) {
    std::optional<RedisReply> error;
    for (std::size_t at = 0; at < replies; ++at) {
      RedisReply reply = client_.read();
      // The next push trims the list too, while sending this one again would repeat it.
      const bool is_harmless = settings_.kind == RedisKind::list && at > 0 && is_unavailable(reply);
      if (reply.is_error() && !error && !is_harmless) error = std::move(reply);
    }
    return error;
  }

  Outcome outcome_of(const RedisReply& error, const Message& message) const {
    if (is_unavailable(error)) return Outcome::unreachable(refusal_of_writes(error));
    if (is_out_of_memory(error)) return Outcome::suspected_outage(refusal_of_writes(error));
    if (error.code() == "MOVED" || error.code() == "ASK")
      return Outcome::failed(std::string(is_cluster) + ": " + reason_in(error));
    // A right to a command, or to a key that no row has picked, is lacking for other events too. But before a
    // refused trim the push has gone through, and must not be repeated without end.
    const bool is_denied_to_all =
        error.code() == "NOPERM" && (fixed_text(settings_.name) || error.mentions("command"));
    if (is_denied_to_all && !error.mentions("ltrim"))
      return Outcome::suspected_outage(refusal_of_writes(error));
    const std::string& key = field_of(message, message.fields[redis_written] ? redis_written : redis_removed);
    return Outcome::failed("Redis refused the write to " + rendered_name(name_of(settings_.kind), key) +
                           ": " + reason_in(error));
  }

  // SET replaces a value of any type.
  std::optional<Problem> wrong_type() {
    const auto key = fixed_text(settings_.name);
    if (!key || settings_.kind == RedisKind::key) return std::nullopt;
    const RedisReply type = client_.call({"TYPE", *key});
    const std::string_view wanted = name_of(settings_.kind);
    if (type.is_error() || type.text() == "none" || type.text() == wanted) return std::nullopt;
    return Problem{.message = fmt::format("key \"{}\" holds a {}, not a {}", *key, type.text(), wanted),
                   .hint = "choose another name, or delete that key"};
  }

  // Redis judges rights and its own state when it queues a command of a transaction. This one is never run.
  std::optional<Problem> refusal_of_a_write() {
    if (client_.call({"MULTI"}).is_error()) return replica_problem();
    const std::string key = fmt::format("{}", fmt::join(settings_.name.literals(), "0"));
    const Message sample{
        .fields = {key, settings_.kind == RedisKind::key ? std::optional(key) : std::nullopt}};
    const std::vector<RedisCommand> commands = commands_of(sample, "");
    for (const RedisCommand& command : commands) client_.queue(command);
    const std::optional<RedisReply> error = first_error(commands.size());
    client_.call({"DISCARD"});
    if (!error) return std::nullopt;
    if (is_unavailable(*error) || is_out_of_memory(*error)) {
      return Problem{.message = refusal_of_writes(*error).reveal(),
                     .hint = error->code() == "READONLY" ? "point url at the primary" : ""};
    }
    // The made-up key of a template may be the only one that the user cannot write.
    if (fixed_text(settings_.name) || error->mentions("command"))
      return Problem{.message = fmt::format("Redis would refuse a write: {}", error->text())};
    return replica_problem();
  }

  // Every user may say HELLO, whose reply is a list of names and values. A server before Redis 6 says
  // nothing.
  std::string said_in_hello(std::string_view name) {
    const RedisReply hello = client_.call({"HELLO", "2"});
    const std::span words(hello.raw->element, hello.raw->elements);
    for (std::size_t at = 0; at + 1 < words.size(); at += 2) {
      if (std::string_view(words[at]->str, words[at]->len) == name)
        return {words[at + 1]->str, words[at + 1]->len};
    }
    return {};
  }

  std::optional<Problem> replica_problem() {
    if (said_in_hello("role") != "replica") return std::nullopt;
    return Problem{.message = "the server is a replica", .hint = "point url at the primary"};
  }

  RedisSettings settings_;
  std::string first_kept_ = "-" + settings_.max_length;  // As LTRIM counts, from the end.
  RedisClient client_;
};

}  // namespace

std::string_view name_of(RedisSettings::Kind kind) {
  constexpr std::array names{"stream", "list", "key"};
  return names.at(static_cast<std::size_t>(kind));
}

std::unique_ptr<BrokerConnection> connect_redis(const RedisSettings& settings, Deadline deadline) {
  return std::make_unique<RedisConnection>(settings, deadline);
}

}  // namespace rowcall
