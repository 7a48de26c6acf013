#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "sinks/aws/credentials.hpp"
#include "sinks/curl/transfer.hpp"

// Signature Version 4, which libcurl computes.
namespace rowcall::aws {

// A sink's `aws`.
class Signer {
 public:
  // `host` is the receiver's, or empty if it is not known yet. Without a `default_service`, the table must
  // name one. Problems go to the section.
  Signer(Section& sink, std::string_view host, std::string_view default_service = {});

  // Has the transfer sign its requests, with all their headers. Throws Error.
  void apply_to(curl::Transfer& transfer) const;
  // The header that each request needs too. Empty without a session token.
  const std::string& token_header() const { return token_header_; }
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

// The same URL with its query sorted and spelt as the signature has it. Older versions of libcurl sign a
// query as it is written.
std::string with_canonical_query(std::string_view url);

// Whether this libcurl gets the signature of the URL's path wrong.
bool missigns_path(std::string_view url);

}  // namespace rowcall::aws
