#pragma once

#include <openssl/ssl.h>

#include <span>
#include <string>
#include <string_view>

#include "core/handle.hpp"
#include "sinks/broker/broker_url.hpp"

namespace rowcall {

// Sets the authorities and the name that a server's certificate is judged by, and the client's certificate.
// Acting on the verdict is left to the caller. Throws Error.
void configure_tls(SSL_CTX* context, const std::string& host, const TlsFiles& files);

// Verified TLS over a connected, blocking socket, which stays the caller's. Only a SocketDeadline ends a
// wait. Every call throws Error.
class TlsStream {
 public:
  TlsStream(int socket, const std::string& host, const TlsFiles& files);

  void write(std::string_view bytes);
  // Waits for at least one byte, and returns how many it got.
  std::size_t read(std::span<char> buffer);

 private:
  template <typename Call>
  void complete(const Call& call);

  Handle<SSL, SSL_free> session_;
};

}  // namespace rowcall
