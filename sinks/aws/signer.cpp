#include "sinks/aws/signer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/sha256.hpp"
#include "core/text.hpp"
#include "sinks/aws/canonical.hpp"

namespace rowcall::aws {
namespace {

constexpr std::string_view name_characters = "abcdefghijklmnopqrstuvwxyz0123456789-";

std::string scope_name(const std::string& text) {
  if (text.empty() || text.size() > 60 || text.find_first_not_of(name_characters) != std::string::npos)
    throw Error(fmt::format("\"{}\" is not made of a-z, 0-9 and -", text));
  return text;
}

const SettingKeys& signer_keys() {
  using namespace forms;
  // clang-format off
  static const SettingKeys keys{
      {"region", text(), "Default: the one in the URL's host, or else AWS_REGION."},
      {"service", text(), "The service's name in the signature, such as sns, events or lambda."},
      {"access_key_id", secret(), "Default: from where AWS's environment variables say."},
      {"secret_access_key", secret(), "The secret of that key."},
      {"session_token", secret(), "For temporary keys."},
      {"command", list_of(text()), "A program that prints credentials, as for credential_process."}};
  // clang-format on
  return keys;
}

}  // namespace

Signer::Signer(Section& sink, std::string_view host, std::string_view default_service)
    : service_(default_service) {
  const Setting absent{.type = Setting::Type::table, .key = "aws", .place = sink.table().place};
  auto aws =
      sink.has("aws") ? sink.nested("aws") : Section(absent, sink.subject(), sink.reading(), &signer_keys());
  if (!aws) return;
  const auto name = [&](const char* key) {
    if (aws->lacks_a_var(*aws->get(key))) return std::string();
    return aws
        ->parsed(key, [&](const std::string& text) { return scope_name(aws->vars().fill_in(text).text); })
        .value_or("");
  };
  if (aws->has("service")) {
    service_ = name("service");
  } else if (service_.empty()) {
    aws->require("service", R"(for example, service = "sns", "events" or "lambda")");
  }
  region_ = aws->has("region") ? name("region") : region_in(host);
  for (const char* each : {"AWS_REGION", "AWS_DEFAULT_REGION"}) {
    if (region_.empty()) region_ = variable(each);
  }
  if (region_.empty() && !host.empty() && aws->needs_secrets())
    aws->require("region", R"(the URL names none; add aws = { region = "eu-west-1" }, for example)");
  credentials_ = read_credentials(*aws, region_);
  if (credentials_ && !credentials_->session_token.empty())
    token_header_ = "X-Amz-Security-Token: " + credentials_->session_token;
  aws->refuse_unknown_keys();
}

void Signer::apply_to(curl::Transfer& transfer) const {
  if (!credentials_) throw Error("there are no AWS credentials");
  transfer.set(CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:{}", region_, service_).c_str());
  transfer.set(CURLOPT_USERNAME, credentials_->access_key_id.c_str());
  transfer.set(CURLOPT_PASSWORD, credentials_->secret_access_key.c_str());
}

void Signer::aim(curl::Transfer& transfer, const std::string& url) const {
  const SignedUrl spelt = signed_url(url, service_);
  transfer.set(CURLOPT_URL, spelt.url.c_str());
  transfer.set(CURLOPT_REQUEST_TARGET, spelt.target.empty() ? nullptr : spelt.target.c_str());
  // A proxy that is asked for a bare path cannot tell the host.
  transfer.set(CURLOPT_HTTPPROXYTUNNEL, spelt.target.empty() ? 0L : 1L);
}

std::string Signer::digest_header(std::string_view body) const {
  if (!service_.starts_with("s3") && service_ != "aoss") return {};
  return fmt::format("{}: {}", digest_header_name, sha256_in_hex(body));
}

std::string Signer::description() const {
  return fmt::format("aws: signed for {}{}", service_, region_.empty() ? "" : " in " + region_);
}

SettingForm signer_form() {
  return forms::table(signer_keys());
}

std::string region_in(std::string_view host) {
  if (!host.ends_with(".amazonaws.com") && !host.ends_with(".amazonaws.com.cn") && !host.ends_with(".aws"))
    return {};
  // A name that its owner has chosen comes before the region, and may look like one.
  std::string_view region;
  while (!host.empty()) {
    const std::string_view label = take_until(host, ".");
    const std::size_t number = label.find_first_of("0123456789");
    if (std::ranges::count(label, '-') >= 2 && number == label.rfind('-') + 1) region = label;
  }
  return std::string(region);
}

}  // namespace rowcall::aws
