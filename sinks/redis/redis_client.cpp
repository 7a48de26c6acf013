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

void RedisClient::queue(const RedisCommand& command) {
  constexpr std::size_t most_words = 9;
  std::array<const char*, most_words> starts{};
  std::array<std::size_t, most_words> sizes{};
  for (std::size_t at = 0; at < command.size(); ++at) {
    starts.at(at) = command[at].data();
    sizes.at(at) = command[at].size();
  }
  char* text = nullptr;
  const auto size =
      redisFormatCommandArgv(&text, static_cast<int>(command.size()), starts.data(), sizes.data());
  if (size < 0) throw std::bad_alloc();
  const Handle<char, redisFreeCommand> formatted(text);
  if (tls_) {
    unsent_.append(text, size);
  } else if (redisAppendFormattedCommand(context_.get(), text, size) != REDIS_OK) {
    throw Error(context_->errstr);
  }
}

RedisReply RedisClient::read() {
  void* reply = nullptr;
  if (tls_) {
    reply = read_over_tls(*tls_);
  } else if (redisGetReply(context_.get(), &reply) != REDIS_OK) {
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
