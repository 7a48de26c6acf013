#pragma once

#include <openssl/evp.h>

#include <optional>
#include <string>
#include <string_view>

namespace rowcall {

inline std::string base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()));
  return text;
}

// The padding may be left out. Nothing if the text is not base64.
inline std::optional<std::string> base64_decoded(std::string text) {
  // OpenSSL needs the padding, and counts it as data.
  text.erase(text.find_last_not_of('=') + 1);
  const std::size_t size = text.size() * 3 / 4;
  text.resize((text.size() + 3) / 4 * 4, '=');
  std::string bytes(text.size(), '\0');
  if (EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size())) < 0)
    return std::nullopt;
  return bytes.substr(0, size);
}

}  // namespace rowcall
