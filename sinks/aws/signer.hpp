#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "sinks/aws/credentials.hpp"
#include "sinks/curl/transfer.hpp"

// Signature Version 4, which libcurl computes.
namespace rowcall::aws {

constexpr const char* digest_header_name = "X-Amz-Content-Sha256";

// A sink's `aws`.
class Signer {
 public:
  // `host` is the receiver's, or empty if it is not known yet. Without a `default_service`, the table must
  // name one. Problems go to the section.
  Signer(Section& sink, std::string_view host, std::string_view default_service = {});

  // Has the transfer sign its requests, with all their headers. Throws Error.
  void apply_to(curl::Transfer& transfer) const;
  // Gives the transfer its next URL, whose query must be canonical. Throws Error.
  void aim(curl::Transfer& transfer, const std::string& url) const;
  // The header that each request needs too. Empty without a session token.
  const std::string& token_header() const { return token_header_; }
  // The same for the services that want the body's digest; empty for the others.
  std::string digest_header(std::string_view body) const;
  const std::string& service() const { return service_; }
  std::string description() const;

 private:
  std::string region_;
  std::string service_;
  std::optional<Credentials> credentials_;
  std::string token_header_;
};

SettingForm signer_form();

// The region that a name such as sqs.eu-west-1.amazonaws.com holds, or nothing.
std::string region_in(std::string_view host);

}  // namespace rowcall::aws
