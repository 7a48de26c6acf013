#include "sinks/curl/url.hpp"

#include <fmt/core.h>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/settings/secret.hpp"

namespace rowcall::curl {

std::optional<std::string> part_of(CURLU* url, CURLUPart part, unsigned flags) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, flags) != CURLUE_OK) return std::nullopt;
  return Handle<char, curl_free>(text).get();
}

Url Url::parse(const std::string& text, std::string_view plain_scheme) {
  const Handle<CURLU, curl_url_cleanup> url(curl_url());
  const CURLUcode code = curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0);
  const auto part = [&](CURLUPart which, unsigned flags = 0) {
    return part_of(url.get(), which, flags).value_or("");
  };

  Url result{part(CURLUPART_SCHEME), part(CURLUPART_HOST), !part(CURLUPART_USER).empty()};
  const bool has_scheme = text.find("://") != std::string::npos;
  if (has_scheme && code != CURLUE_OK && code != CURLUE_UNSUPPORTED_SCHEME) {
    throw Error(fmt::format("it is not a valid URL: {}", curl_url_strerror(code)),
                "percent-encode spaces, and special characters in a password");
  }
  if (!has_scheme || (result.scheme != plain_scheme && result.scheme != fmt::format("{}s", plain_scheme))) {
    throw Error(fmt::format("it must start with {0}:// or {0}s://", plain_scheme));
  }
  hide(part(CURLUPART_PASSWORD));
  hide(part(CURLUPART_PASSWORD, CURLU_URLDECODE));
  return result;
}

}  // namespace rowcall::curl
