#include "sinks/sqs/sqs_connection.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/error.hpp"
#include "core/event/json_text.hpp"
#include "core/text.hpp"
#include "core/version.hpp"
#include "sinks/aws/call.hpp"

namespace rowcall {
namespace {

// SQS takes only the characters of XML, and may replace any other without a word. JSON can escape those.
// Throws Error.
std::string sendable(std::string body, bool is_json) {
  if (body.empty()) throw Error("SQS takes no empty message");
  for (const auto& [character, escape] :
       {std::pair("\xef\xbf\xbe", "\\ufffe"), {"\xef\xbf\xbf", "\\uffff"}}) {
    if (body.find(character) == std::string::npos) continue;
    if (!is_json) throw Error("the body holds U+FFFE or U+FFFF, which SQS does not take");
    std::string escaped;
    std::size_t done = 0;
    for (std::size_t at = 0; (at = body.find(character, done)) != std::string::npos; done = at + 3)
      escaped.append(body, done, at - done).append(escape);
    body = std::move(escaped.append(body, done));
  }
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n' && c != '\r'; };
  if (!is_json && (std::ranges::any_of(body, is_control) || !is_utf8(body)))
    throw Error("the body holds a control character or is not UTF-8, which SQS does not take");
  if (body.size() + sqs_attribute_bytes > most_sqs_bytes)
    throw Error(
        fmt::format("the message has {} bytes, and SQS takes 1 MiB", body.size() + sqs_attribute_bytes));
  return body;
}

bool blames_a_message(long status, const aws::Fault& fault) {
  return status == 413 || fault.code == "BatchRequestTooLong" || fault.code == "InvalidParameterValue" ||
         fault.code == "InvalidMessageContents";
}

Outcome outcome_of_entry(const Json& entry) {
  const aws::Fault fault = aws::Fault::in(entry.dump());
  Reason reason = fault.reason("SQS has refused the message");
  if (fault.is_refused_login() || fault.is_throttling() || folded(fault.code).starts_with("kms"))
    return Outcome::unreachable(std::move(reason));
  const Json* is_ours = entry.find("SenderFault");
  return is_ours != nullptr && *is_ours == Json(true) ? Outcome::failed(std::move(reason))
                                                      : Outcome::suspected_outage(std::move(reason));
}

class SqsConnection final : public BrokerConnection {
 public:
  SqsConnection(SqsSettings settings, Deadline deadline)
      : settings_(std::move(settings)), transfer_(settings_.target) {
    settings_.signer.apply_to(transfer_);
    // As a header it would be signed, which the SDKs avoid, since a proxy may change it.
    transfer_.set(CURLOPT_USERAGENT, fmt::format("rowcall/{}", version()).c_str());
    ping(deadline);
  }

  void publish(Window window, Deadline deadline) override {
    std::string entries;
    std::size_t sent = 0;
    for (std::size_t index = 0; index < window.size(); ++index) {
      try {
        const std::string entry = entry_of(index, *window[index]->message);
        entries.append(sent++ == 0 ? "" : ",").append(entry);
      } catch (const Error& error) {
        window[index]->outcome = Outcome::failed(error.reason());
      }
    }
    if (sent == 0) return;
    const aws::Answer answer = ask("SendMessageBatch", R"("Entries":[)" + entries + "]", deadline);
    if (answer.status == 200) return settle_entries(window, answer.body);

    const aws::Fault fault = aws::Fault::in(answer.body);
    Reason reason = fault.reason(fmt::format("HTTP {}", answer.status));
    if (blames_a_message(answer.status, fault)) {
      if (sent == 1) settle_open(window, Outcome::failed(std::move(reason)));
    } else if (answer.status >= 500 && !fault.is_throttling() && !fault.is_refused_login()) {
      settle_open(window, Outcome::suspected_outage(std::move(reason)));
    } else {
      // No row has picked the queue, so the next one would fare the same.
      settle_open(window, Outcome::unreachable(std::move(reason), transfer_.retry_after()));
    }
  }

  // Any answer will do, so this needs no right.
  void ping(Deadline deadline) override { ask_about_queue(deadline); }

  std::optional<Problem> inspect(Deadline deadline) override {
    const aws::Answer answer = ask_about_queue(deadline);
    if (answer.status == 200) return std::nullopt;
    const aws::Fault fault = aws::Fault::in(answer.body);
    Problem problem{.message = fault.reason(fmt::format("HTTP {}", answer.status)).reveal(),
                    .hint = fault.is_refused_login() ? "look at its AWS credentials and region"
                                                     : "look at its queue_url"};
    if (fault.code == "AccessDenied") {
      problem.severity = Problem::Severity::warning;
      problem.hint =
          "sending needs only sqs:SendMessage; with sqs:GetQueueAttributes, `check` can see the queue";
    }
    return problem;
  }

 private:
  aws::Answer ask(std::string_view action, const std::string& members, Deadline deadline) {
    curl::List headers;
    headers.add("Content-Type: application/x-amz-json-1.0");
    headers.add(fmt::format("X-Amz-Target: AmazonSQS.{}", action));
    if (!settings_.signer.token_header().empty()) headers.add(settings_.signer.token_header());
    std::string body = R"({"QueueUrl":)";
    append_json_string(body, settings_.queue_url.reveal());
    body.append(",").append(members).append("}");
    // A millisecond more, so that a time-out comes after the deadline whatever libcurl rounds.
    return aws::call(transfer_, headers, body, Duration(deadline.milliseconds_left() + 1));
  }

  aws::Answer ask_about_queue(Deadline deadline) {
    return ask("GetQueueAttributes", R"("AttributeNames":["QueueArn"])", deadline);
  }

  std::string entry_of(std::size_t index, const Message& message) const {
    const std::string id = message.event->id.text();
    std::string entry = fmt::format(
        R"({{"Id":"{}","MessageAttributes":{{"{}":{{"DataType":"String","StringValue":"{}"}}}},"MessageBody":)",
        index, sqs_id_attribute, id);
    append_json_string(entry, sendable(message.body, settings_.has_json_bodies));
    if (settings_.is_fifo) {
      append_json_string(entry += R"(,"MessageGroupId":)", field_of(message, 0));
      append_json_string(entry += R"(,"MessageDeduplicationId":)", field_of(message, 1));
    }
    return entry += '}';
  }

  static void settle_entries(Window window, const std::string& body) {
    const Json answer = Json::try_parse(body).value_or(Json());
    const auto settle = [&](const char* list, const auto& outcome_of) {
      const Json* entries = answer.find(list);
      if (entries == nullptr || entries->type() != Json::Type::array) return;
      for (const Json& entry : entries->items()) {
        const std::string id = entry.find("Id") != nullptr ? entry.at("Id").text() : "";
        std::size_t index = window.size();
        std::from_chars(id.data(), id.data() + id.size(), index);
        if (index < window.size() && !window[index]->outcome) window[index]->outcome = outcome_of(entry);
      }
    };
    settle("Failed", outcome_of_entry);
    settle("Successful", [](const Json& /*entry*/) { return Outcome::delivered(); });
    settle_open(window,
                Outcome::suspected_outage("the answer does not say whether SQS has taken the message"));
  }

  const SqsSettings settings_;
  curl::Transfer transfer_;
};

}  // namespace

std::unique_ptr<BrokerConnection> connect_sqs(const SqsSettings& settings, Deadline deadline) {
  return std::make_unique<SqsConnection>(settings, deadline);
}

}  // namespace rowcall
