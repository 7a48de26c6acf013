#include "sinks/redis/redis_client.hpp"

#include <array>
#include <new>
#include <utility>

#include "core/error.hpp"

namespace rowcall {

RedisClient::RedisClient(const BrokerUrl& endpoint, const TlsFiles& files, Deadline deadline)
    : context_(redisConnectWithTimeout(endpoint.host.c_str(), endpoint.port, deadline.time_left())) {
  if (!context_) throw std::bad_alloc();
  if (context_->err != 0) throw Error(context_->errstr);
  close_on_exec(socket());
  if (!endpoint.secure) return;
  const SocketDeadline limit(socket(), deadline);
  tls_.emplace(socket(), endpoint.host, files);
}

// hiredis writes each length with sprintf, which is a sixth of the agent's instructions in a drain.
void RedisClient::queue(const RedisCommand& command) {
  unsent_.append("*").append(std::to_string(command.size())).append("\r\n");
  for (const std::string_view word : command)
    unsent_.append("$").append(std::to_string(word.size())).append("\r\n").append(word).append("\r\n");
}

RedisReply RedisClient::read() {
  void* reply = nullptr;
  if (tls_) {
    reply = read_over_tls(*tls_);
  } else {
    const std::string unsent = std::exchange(unsent_, {});
    if (redisAppendFormattedCommand(context_.get(), unsent.data(), unsent.size()) != REDIS_OK ||
        redisGetReply(context_.get(), &reply) != REDIS_OK)
      throw Error(context_->errstr);
  }
  return {Handle<redisReply, freeReplyObject>(static_cast<redisReply*>(reply))};
}

RedisReply RedisClient::call(const RedisCommand& command) {
  queue(command);
  return read();
}

void* RedisClient::read_over_tls(TlsStream& tls) {
  if (!unsent_.empty()) tls.write(std::exchange(unsent_, {}));
  for (;;) {
    void* reply = nullptr;
    if (redisGetReplyFromReader(context_.get(), &reply) != REDIS_OK) throw Error(context_->errstr);
    if (reply != nullptr) return reply;
    std::array<char, 16'384> buffer{};
    const std::size_t size = tls.read(buffer);
    if (redisReaderFeed(context_->reader, buffer.data(), size) != REDIS_OK) throw std::bad_alloc();
  }
}

}  // namespace rowcall
