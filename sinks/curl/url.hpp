#pragma once

#include <curl/curl.h>

#include <optional>
#include <string>
#include <string_view>

namespace rowcall::curl {

std::optional<std::string> part_of(CURLU* url, CURLUPart part, unsigned flags);

struct Url {
  std::string scheme;  // In lower case.
  std::string host;
  bool has_login = false;

  // A password is registered with hide(). Throws Error, whose message never quotes the URL.
  static Url parse(const std::string& text, std::string_view plain_scheme);
};

}  // namespace rowcall::curl
