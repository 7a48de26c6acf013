#pragma once

#include <fmt/format.h>
#include <openssl/sha.h>

#include <array>
#include <string>
#include <string_view>

namespace rowcall {

inline std::string sha256_in_hex(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace rowcall
