#include "sinks/broker/tls.hpp"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <new>

#include "core/error.hpp"

namespace rowcall {
namespace {

bool is_ip_address(const std::string& host) {
  return Handle<ASN1_OCTET_STRING, ASN1_OCTET_STRING_free>(a2i_IPADDRESS(host.c_str())) != nullptr;
}

std::string tls_failure(const SSL* session) {
  if (const long verdict = SSL_get_verify_result(session); verdict != X509_V_OK)
    return fmt::format("the server's certificate is refused: {}", X509_verify_cert_error_string(verdict));
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return reason != nullptr ? fmt::format("TLS: {}", reason) : "the server closed the connection";
}

}  // namespace

void configure_tls(SSL_CTX* context, const std::string& host, const TlsFiles& files) {
  if (files.ca_file.empty()) {
    SSL_CTX_set_default_verify_paths(context);
  } else if (SSL_CTX_load_verify_locations(context, files.ca_file.c_str(), nullptr) != 1) {
    throw Error(fmt::format("{} holds no certificate", files.ca_file));
  }
  // For an encrypted key, OpenSSL would otherwise ask at the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  if (!files.client_cert.empty() &&
      (SSL_CTX_use_certificate_chain_file(context, files.client_cert.c_str()) != 1 ||
       SSL_CTX_use_PrivateKey_file(context, files.client_key.c_str(), SSL_FILETYPE_PEM) != 1)) {
    throw Error(fmt::format("cannot use {} with the key in {}", files.client_cert, files.client_key));
  }
  X509_VERIFY_PARAM* expected = SSL_CTX_get0_param(context);
  if (X509_VERIFY_PARAM_set1_ip_asc(expected, host.c_str()) != 1 &&
      X509_VERIFY_PARAM_set1_host(expected, host.c_str(), host.size()) != 1) {
    throw Error(fmt::format("no certificate can be checked for the host {}", host));
  }
}

// Repeats a call that a signal has interrupted.
template <typename Call>
void TlsStream::complete(const Call& call) {
  for (;;) {
    ERR_clear_error();
    const int error = SSL_get_error(session_.get(), call());
    if (error == SSL_ERROR_NONE) return;
    if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE)
      throw Error(tls_failure(session_.get()));
  }
}

TlsStream::TlsStream(int socket, const std::string& host, const TlsFiles& files) {
  const Handle<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_client_method()));
  if (!context) throw std::bad_alloc();
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  configure_tls(context.get(), host, files);
  session_.reset(SSL_new(context.get()));
  if (!session_ || SSL_set_fd(session_.get(), socket) != 1) throw std::bad_alloc();
  // Managed services pick the server by this name. The protocol allows no address there.
  if (!is_ip_address(host)) SSL_set_tlsext_host_name(session_.get(), host.c_str());
  complete([&] { return SSL_connect(session_.get()); });
}

void TlsStream::write(std::string_view bytes) {
  std::size_t written = 0;
  complete([&] { return SSL_write_ex(session_.get(), bytes.data(), bytes.size(), &written); });
}

std::size_t TlsStream::read(std::span<char> buffer) {
  std::size_t size = 0;
  complete([&] { return SSL_read_ex(session_.get(), buffer.data(), buffer.size(), &size); });
  return size;
}

}  // namespace rowcall
