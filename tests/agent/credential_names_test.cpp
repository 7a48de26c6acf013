#include "agent/check/credential_names.hpp"

#include <doctest/doctest.h>

namespace rowcall {
namespace {

TEST_CASE("a credential is known by the words of its name") {
  for (const std::string_view name : {"pass_crypt",
                                      "pass_salt",
                                      "password",
                                      "PasswordHash",
                                      "encrypted_password",
                                      "user_pass",
                                      "rolpassword",
                                      "pwd",
                                      "hashed_pw",
                                      "passwd2",
                                      "api_key",
                                      "APIKey",
                                      "apikey",
                                      "x-api-key",
                                      "private_key_pem",
                                      "client_secret",
                                      "refresh_tokens",
                                      "accesstoken",
                                      "reset_password_token",
                                      "otp_backup_codes",
                                      "recovery_codes",
                                      "remember_digest",
                                      "SecurityStamp",
                                      "credentials",
                                      "Card CVV",
                                      "totp_seed"}) {
    CAPTURE(name);
    CHECK(looks_like_credential(name));
  }
  for (const std::string_view name : {"",
                                      "_",
                                      "id",
                                      "passenger",
                                      "passport_country",
                                      "compass",
                                      "bypass",
                                      "secretary",
                                      "salted",
                                      "shipping",
                                      "key",
                                      "sort_key",
                                      "public_key",
                                      "hash",
                                      "zip_code",
                                      "password_changed_at",
                                      "token_count",
                                      "token_type",
                                      "api_key_id",
                                      "has_password",
                                      "pass_rate",
                                      "tokenizer",
                                      "größe"}) {
    CAPTURE(name);
    CHECK_FALSE(looks_like_credential(name));
  }
}

}  // namespace
}  // namespace rowcall
