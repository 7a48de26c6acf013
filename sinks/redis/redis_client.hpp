#pragma once

#include <hiredis.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/handle.hpp"
#include "sinks/broker/broker_url.hpp"
#include "sinks/broker/deadline.hpp"
#include "sinks/broker/tls.hpp"

namespace rowcall {

// Each word is sent with its length, so that none can be read as syntax.
using RedisCommand = std::vector<std::string_view>;

struct RedisReply {
  Handle<redisReply, freeReplyObject> raw;

  bool is_error() const { return raw->type == REDIS_REPLY_ERROR; }
  std::string_view text() const { return {raw->str, raw->len}; }
  bool mentions(std::string_view word) const { return text().find(word) != std::string_view::npos; }
  // The first word of an error, such as "OOM"; empty for any other reply.
  std::string_view code() const { return is_error() ? text().substr(0, text().find(' ')) : ""; }
};

// Pipelined commands over TCP or TLS. hiredis has no TLS before 1.0, so there it only connects and
// parses. Only a SocketDeadline ends a wait. Every call throws Error.
class RedisClient {
 public:
  RedisClient(const BrokerUrl& endpoint, const TlsFiles& files, Deadline deadline);

  int socket() const { return context_->fd; }
  void queue(const RedisCommand& command);
  // Sends all that is queued first.
  RedisReply read();
  RedisReply call(const RedisCommand& command);

 private:
  void* read_over_tls(TlsStream& tls);

  Handle<redisContext, redisFree> context_;
  std::optional<TlsStream> tls_;
  std::string unsent_;
};

}  // namespace rowcall
