#include "sinks/http/response_rules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "sinks/codes.hpp"
#include "sinks/excerpt.hpp"

namespace rowcall::http_client {
namespace {

// A bulk API answers for each row: OpenSearch needs 1.7 MB for 10,000, and more if it refuses them.
constexpr std::size_t longest_expected_answer = std::size_t{16} << 20;
constexpr long content_too_large = 413;

bool is_listed(long status, const std::vector<long>& statuses) {
  return std::ranges::find(statuses, status) != statuses.end();
}

// The start of the body, without any long word of a secret URL, since that may be what makes it one.
std::string shown_answer(const Response& response, const Secret& url) {
  constexpr std::size_t shortest_secret_word = 4;
  std::string text = response.body.substr(0, excerpt_source_bytes);
  for (std::string_view rest = url.reveal(); url.hidden() && !rest.empty();) {
    const std::string_view word = take_until(rest, ":/?&=@#");
    if (word.size() >= shortest_secret_word) mask(text, word);
  }
  return text;
}

}  // namespace

ResponseRules::ResponseRules(Section& section) {
  std::vector<long> taken;
  delivered_on_ = read_statuses(section, "delivered_on", taken);
  reject_on_ = read_statuses(section, "reject_on", taken);
  unreachable_on_ = read_statuses(section, "unreachable_on", taken);
  // Its names are the answer's, so they are not noted as columns.
  expect_ = section.parsed("expect",
                           [&](const std::string& text) { return Expression::parse(text, section.vars()); });
  if (!expect_) return;
  description_ += fmt::format("\nexpect: {}", expect_->source());
  for (const char* name : {"TriggerData", "Event", "Events", "context", "Related", "Answer"}) {
    if (!expect_->uses_variable(name)) continue;
    section.error("expect", fmt::format("expect: there is no ${} here", name),
                  "bare names read the answer, as in \"errors = false\"");
  }
}

// `taken` are the statuses that the keys before this one have listed.
std::vector<long> ResponseRules::read_statuses(Section& section, const char* key, std::vector<long>& taken) {
  std::vector<long> statuses = read_codes(section, key, "HTTP statuses");
  // A default needs no such care, since judge() asks the lists in this same order.
  if (!section.has(key)) return statuses;
  for (const long status : statuses) {
    if (!is_listed(status, taken)) continue;
    section.error(key, fmt::format("{}: {} is also in another list of statuses", key, status),
                  "a status is delivered, rejected or unreachable; remove it from one");
  }
  taken.insert(taken.end(), statuses.begin(), statuses.end());
  description_ += fmt::format("\n{}: {}", key, section.get(key)->to_json().dump());
  return statuses;
}

std::size_t ResponseRules::longest_answer(bool wants_answer) const {
  if (wants_answer) return most_answer_bytes;
  return expect_ ? longest_expected_answer : 0;
}

bool ResponseRules::is_delivered(long status) const {
  return is_listed(status, delivered_on_) ||
         (status / 100 == 2 && !is_listed(status, reject_on_) && !is_listed(status, unreachable_on_));
}

bool ResponseRules::reads_answer(long status, bool wants_answer) const {
  return is_delivered(status) && (wants_answer || (expect_ && status / 100 == 2));
}

std::optional<Reason> ResponseRules::unmet_expectation(const Response& response) const {
  if (!expect_ || response.status / 100 != 2) return std::nullopt;
  const std::optional<Json> answer = Json::try_parse(response.body);
  if (!answer)
    return response.body.empty() ? "the answer is empty, and `expect` needs JSON" : "the answer is not JSON";
  try {
    if (expect_->holds(*answer)) return std::nullopt;
    return "`expect` does not hold";
  } catch (const Error& error) {
    return "`expect` failed (" + error.reason() + ")";
  }
}

Outcome ResponseRules::judge(Response response, bool wants_answer, const Secret& url) const {
  const long status = response.status;
  if (!is_delivered(status)) {
    const std::string code = fmt::format("HTTP {}", status);
    // Error pages like to repeat the path that was asked for.
    Reason reason = with_excerpt(code, url.hidden() ? "" : shown_answer(response, url));
    if (is_listed(status, reject_on_)) return Outcome::rejected(std::move(reason));
    if (status == content_too_large && !is_listed(status, unreachable_on_))
      return Outcome::failed_together(std::move(reason));
    if (!is_listed(status, unreachable_on_))
      return Outcome::failed(status / 100 == 3 ? code + ": redirects are not followed" : std::move(reason));
    return {status == 429 ? Outcome::Kind::rate_limited : Outcome::Kind::suspected_outage, std::move(reason),
            response.retry_after};
  }
  response.body.erase(0, response.body.size() - without_byte_order_mark(response.body).size());
  if (!response.cut_short.empty() && reads_answer(status, wants_answer))
    return Outcome::failed(fmt::format("HTTP {}, but the answer was cut short: ", status) +
                           response.cut_short);
  if (const auto unmet = unmet_expectation(response))
    return Outcome::failed_together(
        with_excerpt(fmt::format("HTTP {}, but ", status) + *unmet, shown_answer(response, url)));
  Outcome outcome = Outcome::delivered();
  if (wants_answer) outcome.answer = std::move(response.body);
  return outcome;
}

}  // namespace rowcall::http_client
