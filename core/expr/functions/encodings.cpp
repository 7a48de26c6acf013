#include <openssl/evp.h>

#include <charconv>

#include "core/base64.hpp"
#include "core/event/json_text.hpp"
#include "core/expr/functions/library.hpp"
#include "core/percent.hpp"

namespace rowcall::jsonata {
namespace {

constexpr std::string_view url_marks = "!*'()";
constexpr std::string_view url_delimiters = ";/?:@&=+$,#";

Value decoded_text(std::string bytes, Budget& budget) {
  if (!is_utf8(bytes)) throw Error("the decoded bytes are not UTF-8");
  return make_string(std::move(bytes), budget);
}

Value base64_encode(Evaluator& evaluator, const Arguments& arguments) {
  return make_string(base64(arguments[0].string()), evaluator.budget());
}

Value base64_decode(Evaluator& evaluator, const Arguments& arguments) {
  std::string encoded = arguments[0].string();
  // PostgreSQL's encode() breaks lines.
  std::erase_if(encoded, [](char c) { return c == '\n' || c == '\r' || c == ' ' || c == '='; });
  auto bytes = base64_decoded(std::move(encoded));
  if (!bytes) throw Error("the string is not base64");
  return decoded_text(std::move(*bytes), evaluator.budget());
}

template <bool whole_url>
Value encode_url(Evaluator& evaluator, const Arguments& arguments) {
  std::string encoded;
  append_percent_encoded(encoded, arguments[0].string(),
                         std::string(url_marks).append(whole_url ? url_delimiters : ""));
  return make_string(std::move(encoded), evaluator.budget());
}

template <bool whole_url>
Value decode_url(Evaluator& evaluator, const Arguments& arguments) {
  const std::string_view text = arguments[0].string();
  std::string bytes;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = text[at];
    if (byte == '%') {
      const std::string_view digits = text.substr(at + 1, 2);
      if (std::from_chars(digits.begin(), digits.end(), byte, 16).ptr - digits.begin() != 2) {
        throw Error("a % in the URL is not followed by two hexadecimal digits");
      }
      if (whole_url && url_delimiters.find(static_cast<char>(byte)) != std::string_view::npos) {
        byte = '%';
      } else {
        at += 2;
      }
    }
    bytes += static_cast<char>(byte);
  }
  return decoded_text(std::move(bytes), evaluator.budget());
}

// Slack decodes these three entities and no others, so HTML's escaping would not do.
Value escape_slack(Evaluator& evaluator, const Arguments& arguments) {
  std::string escaped;
  for (const char& c : arguments[0].string())
    escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string_view(&c, 1);
  return make_string(std::move(escaped), evaluator.budget());
}

}  // namespace

constexpr Family encoding_functions{
    {"base64encode", "s-~", base64_encode}, {"base64decode", "s-~", base64_decode},
    {"encodeUrl", "s-~", encode_url<true>}, {"encodeUrlComponent", "s-~", encode_url<false>},
    {"decodeUrl", "s-~", decode_url<true>}, {"decodeUrlComponent", "s-~", decode_url<false>},
    {"escapeSlack", "s-~", escape_slack},
};

}  // namespace rowcall::jsonata
