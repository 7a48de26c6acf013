#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "core/event/json.hpp"
#include "core/settings/secret_source.hpp"

// Requests and responses, and the guards that the endpoints share.
namespace rowcall::http {

constexpr std::size_t largest_body = std::size_t{1} << 20;

struct Request {
  std::string method;  // HEAD comes as GET.
  std::string path;
  std::multimap<std::string, std::string> query;
  std::map<std::string, std::string> headers;  // By lower-case name.
  // Nothing is read before this is called, so a stranger's body costs no memory. The first call unwinds the
  // handler, which runs again once the body is in: change nothing before calling it. Throws Refusal.
  std::function<std::string()> read_body;

  // Nothing for one that is missing or empty.
  std::optional<std::string> header(const std::string& name) const;
  std::optional<std::string> parameter(const std::string& name) const;
  // These give a parameter too, and throw Refusal for a value that is not allowed.
  std::optional<std::string> choice(const std::string& name, const std::vector<std::string>& allowed) const;
  std::optional<std::size_t> number(const std::string& name, std::size_t least, std::size_t most) const;
  // Throws Refusal unless the body, once decompressed, is a JSON object. It calls read_body.
  Json read_object() const;
};

struct Response {
  int status = 200;
  std::string content_type;
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
};

using Handler = std::function<Response(const Request&)>;

// Ends a request with this status, and the message and hint as JSON.
class Refusal : public Error {
 public:
  Refusal(int status, const std::string& message, std::string hint = {})
      : Error(message, std::move(hint)), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

Response json_response(const Json& body, int status = 200);
Response error_response(int status, const std::exception& failure);

bool has_token(const Request& request, SecretSource& token);
Refusal wrong_token();

// Each throws Refusal.
void require_body_fits(std::size_t size);
void require_token(const Request& request, SecretSource& token);
void refuse_cross_site(const Request& request);
std::optional<std::string> checked_id(std::optional<std::string> id);
// The string of that name in a request's object, or nothing for null or none.
std::optional<std::string> optional_text(const Json& object, const std::string& name);
std::string required_text(const Json& object, const std::string& name);

}  // namespace rowcall::http
