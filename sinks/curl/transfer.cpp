#include "sinks/curl/transfer.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <string_view>

#include "core/error.hpp"
#include "core/settings/units.hpp"
#include "sinks/shortage.hpp"

namespace rowcall::curl {
namespace {

constexpr Duration longest_probe = std::chrono::seconds(10);
constexpr std::chrono::seconds longest_retry_after = std::chrono::hours(24);

}  // namespace

void initialize() {
  static const CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (code != CURLE_OK) throw Error(fmt::format("libcurl cannot start: {}", curl_easy_strerror(code)));
}

void List::add(const std::string& item) {
  curl_slist* first = curl_slist_append(list_.get(), item.c_str());
  if (first == nullptr) throw std::bad_alloc();
  if (!list_) list_.reset(first);
}

Transfer::Transfer(const Target& target) : target_(target) {
  initialize();
  easy_.reset(curl_easy_init());
  if (!easy_) throw std::bad_alloc();
  set(CURLOPT_URL, target.url.reveal().c_str());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  set(CURLOPT_TIMEOUT_MS, static_cast<long>(target.timeout.count()));
  set(CURLOPT_ERRORBUFFER, error_.data());
  set(CURLOPT_OPENSOCKETFUNCTION, &open_socket);
  set(CURLOPT_OPENSOCKETDATA, this);
  set(CURLOPT_PREREQFUNCTION, &on_connected);
  set(CURLOPT_PREREQDATA, this);
  if (!target.ca_file.empty()) {
    set(CURLOPT_CAINFO, target.ca_file.c_str());
    set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  } else if (const char* bundle = std::getenv("SSL_CERT_FILE"); bundle != nullptr && *bundle != '\0') {
    // OpenSSL heeds this variable for the other sinks, but libcurl names the file of the system that built
    // it.
    set(CURLOPT_CAINFO, bundle);
  }
  set_pem(target.client_cert, CURLOPT_SSLCERT, CURLOPT_SSLCERT_BLOB);
  set_pem(target.client_key, CURLOPT_SSLKEY, CURLOPT_SSLKEY_BLOB);
  set(CURLOPT_KEYPASSWD, "");  // Or OpenSSL would ask the terminal about an encrypted key.
}

void Transfer::set_pem(const Pem& pem, CURLoption as_path, CURLoption as_text) {
  if (!pem.path.empty()) set(as_path, pem.path.c_str());
  std::string text = pem.text.reveal();
  curl_blob blob{text.data(), text.size(), CURL_BLOB_COPY};
  if (!text.empty()) set(as_text, &blob);
}

void Transfer::require(CURLcode code) {
  if (code != CURLE_OK) throw Error(fmt::format("libcurl refused a setting: {}", curl_easy_strerror(code)));
}

// libcurl would not say why it got no socket.
curl_socket_t Transfer::open_socket(void* self, curlsocktype, curl_sockaddr* address) {
  const int socket = ::socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
  if (socket < 0) static_cast<Transfer*>(self)->socket_error_ = errno;
  return socket;
}

int Transfer::on_connected(void* self, char*, char*, int, int) {
  auto& transfer = *static_cast<Transfer*>(self);
  transfer.connected_ = true;
  return transfer.probing_ ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

void Transfer::begin() {
  connected_ = false;
  socket_error_ = 0;
  error_[0] = '\0';
}

long Transfer::status() const {
  long status = 0;
  curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &status);
  return status;
}

std::optional<Duration> Transfer::retry_after() const {
  curl_off_t seconds = 0;
  curl_easy_getinfo(handle(), CURLINFO_RETRY_AFTER, &seconds);
  if (seconds <= 0) return std::nullopt;
  return std::min(std::chrono::seconds(seconds), longest_retry_after);
}

// In TLS 1.3 a server rejects a client's certificate only after the handshake has seemed to succeed.
bool Transfer::was_certificate_rejected() const {
  const std::string_view words(error_.data());
  return words.find(" alert ") != words.npos &&
         (words.find("certificate") != words.npos || words.find("unknown ca") != words.npos);
}

Reason Transfer::describe(CURLcode code) const {
  if (code == CURLE_OPERATION_TIMEDOUT) {
    return fmt::format("{} after {}", connected_ ? "timed out" : "no connection",
                       format_duration(target_.timeout));
  }
  // libcurl's own words name the host, which in a secret URL may be the secret.
  if (target_.url.hidden() || error_[0] == '\0') return curl_easy_strerror(code);
  // Once an answer has begun, they may quote it.
  if (!connected_ || code == CURLE_GOT_NOTHING || was_certificate_rejected()) return error_.data();
  return {curl_easy_strerror(code), OutsideWords(error_.data())};
}

Outcome Transfer::outcome_of(CURLcode code) const {
  // libcurl connects anew if a kept connection turns out to be dead, so these may follow on_connected().
  const auto connect_errors = {CURLE_COULDNT_RESOLVE_HOST,     CURLE_COULDNT_RESOLVE_PROXY,
                               CURLE_COULDNT_CONNECT,          CURLE_SSL_CONNECT_ERROR,
                               CURLE_PEER_FAILED_VERIFICATION, CURLE_LOGIN_DENIED};
  const bool unreachable = (!connected_ && code != CURLE_URL_MALFORMAT) || was_certificate_rejected() ||
                           std::ranges::find(connect_errors, code) != connect_errors.end();
  if (!unreachable) return Outcome::failed(describe(code));
  auto shortage = shortage_named_by(socket_error_);
  if (!shortage) shortage = find_shortage();
  return Outcome::unreachable(shortage ? *shortage : describe(code));
}

std::optional<Reason> Transfer::probe() {
  begin();
  probing_ = true;
  const Duration patience = std::min(target_.timeout, longest_probe);
  set(CURLOPT_TIMEOUT_MS, static_cast<long>(patience.count()));
  const CURLcode code = curl_easy_perform(easy_.get());
  if (connected_) return std::nullopt;
  return code == CURLE_OPERATION_TIMEDOUT ? "no connection after " + format_duration(patience)
                                          : describe(code);
}

}  // namespace rowcall::curl
