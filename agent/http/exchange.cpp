#include "agent/http/exchange.hpp"

#include <brotli/decode.h>
#include <fmt/core.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <strings.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/event/event.hpp"
#include "core/handle.hpp"
#include "core/text.hpp"

namespace rowcall::http {
namespace {

template <typename Map>
std::optional<std::string> filled(const Map& map, const std::string& name) {
  const auto found = map.find(name);
  return found != map.end() && !found->second.empty() ? std::optional(found->second) : std::nullopt;
}

// Digests are compared, so that the time taken tells nothing of the token's length either.
bool same_token(std::string_view given, std::string_view token) {
  const auto digest = [](std::string_view text) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
    SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data());
    return bytes;
  };
  return CRYPTO_memcmp(digest(given).data(), digest(token).data(), SHA256_DIGEST_LENGTH) == 0;
}

// The output has room for one byte past the limit, so a small body cannot inflate to fill the memory.
std::string decompress(std::string body, const std::string& encoding) {
  if (body.empty() || (encoding != "gzip" && encoding != "deflate" && encoding != "br")) return body;
  std::string plain(largest_body + 1, '\0');
  auto* in = reinterpret_cast<unsigned char*>(body.data());
  auto* out = reinterpret_cast<unsigned char*>(plain.data());
  std::size_t room = plain.size();
  bool complete = false;
  if (encoding == "br") {
    const Handle<BrotliDecoderState, BrotliDecoderDestroyInstance> decoder(
        BrotliDecoderCreateInstance(nullptr, nullptr, nullptr));
    const unsigned char* next = in;
    std::size_t unread = body.size();
    complete = decoder && BrotliDecoderDecompressStream(decoder.get(), &unread, &next, &room, &out,
                                                        nullptr) == BROTLI_DECODER_RESULT_SUCCESS;
  } else {
    z_stream stream{.next_in = in, .avail_in = uInt(body.size()), .next_out = out, .avail_out = uInt(room)};
    const Handle<z_stream, inflateEnd> owner(&stream);
    // Adding 32 makes zlib recognise both gzip's header and its own.
    complete = inflateInit2(&stream, MAX_WBITS + 32) == Z_OK && inflate(&stream, Z_FINISH) == Z_STREAM_END;
    room = stream.avail_out;
  }
  plain.resize(plain.size() - room);
  require_body_fits(plain.size());
  if (!complete) throw Refusal(400, fmt::format("the body is not valid {}", encoding));
  return plain;
}

}  // namespace

std::optional<std::string> Request::header(const std::string& name) const {
  return filled(headers, name);
}

std::optional<std::string> Request::parameter(const std::string& name) const {
  return filled(query, name);
}

std::optional<std::string> Request::choice(const std::string& name,
                                           const std::vector<std::string>& allowed) const {
  auto value = parameter(name);
  if (!value || std::ranges::count(allowed, *value) > 0) return value;
  throw Refusal(400, fmt::format("{} must be {}", name, quoted_list(allowed)));
}

std::optional<std::size_t> Request::number(const std::string& name, std::size_t least,
                                           std::size_t most) const {
  const auto text = parameter(name);
  if (!text) return std::nullopt;
  std::size_t value = 0;
  const char* end = text->data() + text->size();
  const auto [stop, failure] = std::from_chars(text->data(), end, value);
  if (failure == std::errc() && stop == end && value >= least && value <= most) return value;
  throw Refusal(400, fmt::format("{} must be a whole number from {} to {}", name, least, most));
}

Json Request::read_object() const {
  const std::string body = decompress(read_body(), header("content-encoding").value_or(""));
  if (body.empty()) throw Refusal(400, "the body is empty", "send a JSON object, if only {}");
  Json value;
  try {
    value = Json::parse(body);
  } catch (const Error& failure) {
    throw Refusal(400, fmt::format("the body: {}", failure.what()));
  }
  if (value.type() == Json::Type::object) return value;
  throw Refusal(400, fmt::format("the body is a JSON {}, not an object", name_of(value.type())));
}

Response json_response(const Json& body, int status) {
  return {status, "application/json", body.dump() + "\n"};
}

Response error_response(int status, const std::exception& failure) {
  Json::Object members{{"error", redact(failure.what())}};
  if (const std::string hint = hint_of(failure); !hint.empty()) members.emplace_back("hint", hint);
  Response response = json_response(std::move(members), status);
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status == 503) response.headers.emplace_back("Retry-After", "30");
  return response;
}

void require_body_fits(std::size_t size) {
  if (size > largest_body)
    throw Refusal(413, fmt::format("the body is larger than {} MiB", largest_body >> 20));
}

bool has_token(const Request& request, SecretSource& token) {
  constexpr std::string_view scheme = "Bearer ";
  const std::string given = request.header("authorization").value_or("");
  const std::size_t start = given.find_first_not_of(' ', scheme.size());
  return ::strncasecmp(given.c_str(), scheme.data(), scheme.size()) == 0 && start != std::string::npos &&
         same_token(given.substr(start), token.current({})->secret.reveal());
}

Refusal wrong_token() {
  return {401, "the token is missing or wrong", "send it as `Authorization: Bearer TOKEN`"};
}

void require_token(const Request& request, SecretSource& token) {
  if (!has_token(request, token)) throw wrong_token();
}

void refuse_cross_site(const Request& request) {
  bool foreign = false;
  // The browser's own verdict comes first, since a proxy may have rewritten Host.
  if (const auto site = request.header("sec-fetch-site")) {
    foreign = site != "same-origin" && site != "none";
  } else if (const auto origin = request.header("origin")) {
    const std::string host = request.header("host").value_or("");
    foreign = origin != "http://" + host && origin != "https://" + host;
  }
  if (foreign) throw Refusal(403, "requests from other sites are refused");
}

std::optional<std::string> checked_id(std::optional<std::string> id) {
  if (id && !EventId::parse(*id)) throw Refusal(400, fmt::format("\"{}\" is no event id", *id));
  return id;
}

std::optional<std::string> optional_text(const Json& object, const std::string& name) {
  const Json* value = object.find(name);
  if (value == nullptr || value->is_null()) return std::nullopt;
  if (value->type() != Json::Type::string) throw Refusal(400, fmt::format("\"{}\" must be a string", name));
  return value->as_string();
}

std::string required_text(const Json& object, const std::string& name) {
  if (auto text = optional_text(object, name)) return std::move(*text);
  throw Refusal(400, fmt::format("\"{}\" is missing", name));
}

}  // namespace rowcall::http
