#include "sinks/aws/call.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>

#include "core/error.hpp"
#include "sinks/excerpt.hpp"

namespace rowcall::aws {
namespace {

constexpr std::size_t longest_answer = 1'000'000;

std::size_t keep_answer(char* data, std::size_t /*one*/, std::size_t size, void* body) {
  return static_cast<std::string*>(body)->append(data, size).size() <= longest_answer ? size : 0;
}

bool is_one_of(std::string_view code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

}  // namespace

Answer call(curl::Transfer& transfer, const curl::List& headers, std::string_view body, Duration patience) {
  Answer answer;
  transfer.begin();
  transfer.set(CURLOPT_TIMEOUT_MS, static_cast<long>(patience.count()));
  transfer.set(CURLOPT_HTTPHEADER, headers.get());
  if (!body.empty()) {
    transfer.set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    transfer.set(CURLOPT_POSTFIELDS, body.data());
  }
  transfer.set(CURLOPT_WRITEFUNCTION, &keep_answer);
  transfer.set(CURLOPT_WRITEDATA, &answer.body);
  const CURLcode code = curl_easy_perform(transfer.handle());
  if (answer.body.size() > longest_answer) throw Error("the answer is longer than 1 MB");
  if (code == CURLE_OPERATION_TIMEDOUT) throw Error("no answer in time");
  if (code != CURLE_OK) throw Error(transfer.outcome_of(code).reason);
  answer.status = transfer.status();
  return answer;
}

std::string element_text(std::string_view xml, std::string_view name) {
  const std::size_t start = xml.find(fmt::format("<{}>", name));
  if (start == std::string_view::npos) return {};
  xml.remove_prefix(start + name.size() + 2);
  return std::string(xml.substr(0, xml.find('<')));
}

bool counts_failures(std::string_view service) {
  return is_one_of(service, {"events", "firehose", "kinesis"});
}

std::optional<std::string> failure_in_success(const curl::Transfer& transfer, std::string_view service,
                                              const std::string& body) {
  curl_header* header = nullptr;
  if (curl_easy_header(transfer.handle(), "X-Amz-Function-Error", 0, CURLH_HEADER, -1, &header) == CURLHE_OK)
    return "the function has failed";
  if (!counts_failures(service)) return std::nullopt;
  const Json answer = Json::try_parse(body).value_or(Json());
  for (const char* name : {"FailedEntryCount", "FailedPutCount", "FailedRecordCount"}) {
    if (const Json* count = answer.find(name); count != nullptr && count->as_int().value_or(0) > 0)
      return fmt::format("its {} is not 0", name);
  }
  return std::nullopt;
}

Fault Fault::in(const std::string& body) {
  Fault fault{element_text(body, "Code"), element_text(body, "Message")};
  if (const auto json = Json::try_parse(body)) {
    const auto member = [&](const char* name, const char* other_name) {
      const Json* found = json->find(name) != nullptr ? json->find(name) : json->find(other_name);
      return found != nullptr ? found->text() : std::string();
    };
    fault = {member("__type", "Code"), member("message", "Message")};
  }
  fault.code.erase(0, fault.code.find_last_of("#.") + 1);
  constexpr std::string_view suffix = "Exception";
  if (fault.code.ends_with(suffix)) fault.code.resize(fault.code.size() - suffix.size());
  return fault;
}

bool Fault::is_refused_login() const {
  return is_one_of(
      code, {"AccessDenied", "ExpiredToken", "IncompleteSignature", "InvalidAddress", "InvalidClientTokenId",
             "InvalidIdentityToken", "InvalidSecurity", "InvalidSignature", "MissingAuthenticationToken",
             "RequestExpired", "SignatureDoesNotMatch", "UnrecognizedClient"});
}

bool Fault::is_throttling() const {
  return is_one_of(code, {"KmsThrottled", "KMSThrottling", "ProvisionedThroughputExceeded",
                          "RequestThrottled", "Throttled", "Throttling", "TooManyRequests"});
}

Reason Fault::reason(const std::string& own) const {
  const bool is_known =
      is_refused_login() || is_throttling() ||
      is_one_of(code, {"BatchRequestTooLong", "InternalError", "InvalidMessageContents",
                       "InvalidParameterValue", "KmsAccessDenied", "KmsDisabled", "MissingParameter",
                       "NonExistentQueue", "QueueDoesNotExist", "ServiceUnavailable"});
  return with_excerpt(is_known ? own + ": " + code : with_excerpt(own, code), message);
}

}  // namespace rowcall::aws
