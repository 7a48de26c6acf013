#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "sinks/curl/transfer.hpp"

namespace rowcall::aws {

struct Answer {
  long status = 0;
  std::string body;
};

// Makes the transfer's request, which is a POST if it has a body. Throws Error if no whole answer comes.
Answer call(curl::Transfer& transfer, const curl::List& headers, std::string_view body, Duration patience);

// The text of the first XML element of that name, or nothing.
std::string element_text(std::string_view xml, std::string_view name);

// Whether the service answers 200 to a request of which it has dropped entries, and counts those in the body.
bool counts_failures(std::string_view service);
// What has gone wrong, though the transfer's status says otherwise.
std::optional<std::string> failure_in_success(const curl::Transfer& transfer, std::string_view service,
                                              const std::string& body);

// An error of an AWS service, in JSON or in XML.
struct Fault {
  static Fault in(const std::string& body);

  // These two are no fault of the message, whatever the status.
  bool is_refused_login() const;
  bool is_throttling() const;
  // `own`, with the code if it is a known one, and in full with all that the service has said.
  Reason reason(const std::string& own) const;

  std::string code;  // Without its namespace, or a final "Exception".
  std::string message;
};

}  // namespace rowcall::aws
