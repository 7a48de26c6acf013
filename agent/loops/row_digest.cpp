#include "agent/loops/row_digest.hpp"

#include <openssl/sha.h>

#include <array>

#include "core/base64.hpp"

namespace rowcall::loops {

std::string digest_of(std::string_view row) {
  std::array<char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(row.data()), row.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return base64({digest.data(), digest.size()});
}

// Rows reach the agent on one line.
pg::Sql digest_sql(const pg::Sql& json) {
  return pg::Sql("pg_catalog.encode(pg_catalog.sha256(pg_catalog.convert_to(pg_catalog.translate(")
         << json << "::text, E'\\r\\n', '  '), 'UTF8')), 'base64')";
}

}  // namespace rowcall::loops
