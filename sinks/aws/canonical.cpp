#include "sinks/aws/canonical.hpp"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/percent.hpp"
#include "core/text.hpp"
#include "sinks/curl/url.hpp"

namespace rowcall::aws {
namespace {

// The minor versions of libcurl 8 from which its signer does these.
constexpr unsigned sorts_queries = 3;
constexpr unsigned sorts_headers_by_name = 10;
constexpr unsigned encodes_paths_again = 14;
constexpr unsigned sorts_queries_by_name = 14;
constexpr unsigned takes_plus_for_space = 14;
constexpr unsigned keeps_plus_again = 19;

bool is_libcurl_from(unsigned minor) {
  static const unsigned version = curl_version_info(CURLVERSION_NOW)->version_num;
  return version >= (0x080000 | minor << 8);
}

std::string encoded(std::string_view text, std::string_view also_kept = {}) {
  std::string result;
  append_percent_encoded(result, text, also_kept);
  return result;
}

std::string canonical_in_query(std::string_view part) {
  std::string with_spaces(part);
  std::ranges::replace(with_spaces, '+', ' ');
  return encoded(percent_decoded(with_spaces));
}

// S3 signs an object's key, encoded once.
std::string path_of_object(const std::string& path) {
  std::string result = encoded(percent_decoded(path), "/");
  if ((result + '/').find("/./") != std::string::npos || (result + '/').find("/../") != std::string::npos)
    throw Error("the object's key has a segment of dots, which would lead to another object");
  return result;
}

std::string without_empty_segments(std::string path) {
  path.erase(std::unique(path.begin(), path.end(), [](char a, char b) { return a == '/' && b == '/'; }),
             path.end());
  return path;
}

void require_signable_query(std::string_view query) {
  if (is_libcurl_from(takes_plus_for_space) && !is_libcurl_from(keeps_plus_again) &&
      query.find("%2B") != std::string_view::npos) {
    throw Error("libcurl 8.14 to 8.18 cannot sign a query that holds a plus sign",
                "send that value in the path or the body, or install a newer libcurl");
  }
  // The fields are in the order of their names, which some versions change for that of the whole fields.
  if (!is_libcurl_from(sorts_queries) || is_libcurl_from(sorts_queries_by_name)) return;
  std::vector<std::string_view> fields;
  while (!query.empty()) fields.push_back(take_until(query, "&"));
  if (!std::ranges::is_sorted(fields)) {
    throw Error("libcurl 8.3 to 8.13 cannot sign this query, in which one name begins with another",
                "leave out one of them, or install a newer libcurl");
  }
}

}  // namespace

std::string with_canonical_query(std::string_view url) {
  url = url.substr(0, url.find('#'));
  std::string result(take_until(url, "?"));
  std::vector<std::pair<std::string, std::string>> fields;
  while (!url.empty()) {
    std::string_view field = take_until(url, "&");
    if (field.empty()) continue;
    std::string name = canonical_in_query(take_until(field, "="));
    fields.emplace_back(std::move(name), canonical_in_query(field));
  }
  std::ranges::sort(fields);
  for (char joint = '?'; const auto& [name, value] : fields)
    result += fmt::format("{}{}={}", std::exchange(joint, '&'), name, value);
  return result;
}

SignedUrl signed_url(const std::string& url, std::string_view service) {
  const std::size_t query_at = std::min(url.find('?'), url.size());
  const std::string query = url.substr(query_at);
  if (!query.empty()) require_signable_query(std::string_view(query).substr(1));
  const Handle<CURLU, curl_url_cleanup> parsed(curl_url());
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK)
    throw Error("the URL is not valid");
  // The parser has removed the segments of dots.
  std::string sent =
      encoded(curl::part_of(parsed.get(), CURLUPART_PATH, 0).value_or("/"), "/%!$&'()*+,;=:@[]");

  std::string signed_path;
  if (service.starts_with("s3") && service != "s3tables" && service != "s3vectors") {
    signed_path = sent = path_of_object(sent);
  } else {
    // Every other service encodes the path as it was sent once more.
    signed_path = without_empty_segments(sent);
    if (!is_libcurl_from(encodes_paths_again)) signed_path = encoded(signed_path, "/");
  }
  const std::string origin = url.substr(0, std::min(query_at, url.find('/', url.find("://") + 3)));
  return {origin + signed_path + query, signed_path == sent ? "" : sent + query};
}

void require_signable_headers(std::vector<std::string> names) {
  names.insert(names.end(), {"x-amz-date", "x-amz-security-token"});
  for (std::string& name : names) {
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  if (std::ranges::count(names, "host") == 0) names.emplace_back("host");
  // libcurl would take it for the time of the signature.
  if (std::ranges::count(names, "date") > 0) throw Error("a signed request takes no Date header");
  std::ranges::sort(names);
  for (std::size_t at = 1; at < names.size(); ++at) {
    const std::string& before = names[at - 1];
    if (before == names[at])
      throw Error(fmt::format("a signed request would have the header {} twice", before), "remove it");
    // Those versions sort whole lines, colon and all.
    if (!is_libcurl_from(sorts_headers_by_name) && names[at] + ':' < before + ':') {
      throw Error(
          fmt::format("libcurl before 8.10 cannot sign the headers {} and {} together, since one name "
                      "begins with the other",
                      before, names[at]),
          "rename one of them, or install a newer libcurl");
    }
  }
}

}  // namespace rowcall::aws
