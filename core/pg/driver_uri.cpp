#include "core/pg/driver_uri.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "core/error.hpp"
#include "core/percent.hpp"
#include "core/pg/identifier.hpp"
#include "core/text.hpp"

namespace rowcall::pg {
namespace {

using Parameters = std::vector<std::pair<std::string, std::string>>;

// These tune a driver's pool, caches, time-outs and types, and have no bearing on which server is reached or
// how it is verified.
constexpr std::string_view driver_tuning =
    " connection_limit pool_timeout pgbouncer socket_timeout statement_cache_size "
    "prepared_statement_cache_size max_connection_lifetime max_idle_connection_lifetime pool pool_max_conns "
    "pool_min_conns encoding supa prepareThreshold preparedStatementCacheQueries "
    "preparedStatementCacheSizeMiB "
    "reWriteBatchedInserts defaultRowFetchSize stringtype socketTimeout tcpKeepAlive tcpNoDelay autosave "
    "preferQueryMode binaryTransfer assumeMinServerVersion loggerLevel loadBalanceHosts hostRecheckSeconds "
    "useUnicode characterEncoding charSet ";

const std::map<std::string_view, std::string_view> other_spellings{{"ApplicationName", "application_name"},
                                                                   {"connectTimeout", "connect_timeout"},
                                                                   {"loginTimeout", "connect_timeout"},
                                                                   {"channelBinding", "channel_binding"},
                                                                   {"gssEncMode", "gssencmode"}};

// Where no attribute is set, rowcall prefers the primary.
const std::map<std::string_view, std::string_view> server_types{
    {"any", "any"},        {"primary", "primary"},
    {"master", "primary"}, {"secondary", "standby"},
    {"slave", "standby"},  {"preferSecondary", "prefer-standby"},
    {"preferPrimary", ""}, {"preferSlave", "prefer-standby"}};

Parameters parameters_of(std::string_view query, bool is_jdbc) {
  Parameters parameters;
  while (!query.empty()) {
    const std::string_view pair = take_until(query, "&");
    if (pair.empty()) continue;
    const std::size_t equals = pair.find('=');
    std::string value(equals != pair.npos ? pair.substr(equals + 1) : "true");
    if (is_jdbc) std::ranges::replace(value, '+', ' ');
    // libpq decodes it, but takes no bare "=" or space.
    append_percent_encoded(parameters.emplace_back(pair.substr(0, equals), "").second, value, "%");
  }
  return parameters;
}

// After an unencoded & or ? in a password, the rest of that would pass for a name.
Error unknown_parameter(const std::string& name, bool may_be_secret,
                        const std::vector<std::string>& keywords) {
  if (may_be_secret) {
    return Error("the connection string has an unknown parameter", encode_password);
  }
  const std::string nearest = did_you_mean(name, keywords);
  return Error(fmt::format("the connection string has the parameter \"{}\", which libpq lacks", name),
               nearest.empty() ? "remove it, or write what it does with libpq's parameters" : nearest);
}

// The sslmode that the drivers' own parameters ask for; empty if they do not.
std::string tls_mode(const Parameters& parameters, bool is_jdbc) {
  const std::map<std::string, std::string> given(parameters.begin(), parameters.end());
  const auto value_of = [&](const char* name) { return given.contains(name) ? given.at(name) : ""; };
  if (value_of("sslaccept") == "strict") return "verify-full";
  const bool verifies_nothing = value_of("sslfactory").ends_with(".NonValidatingFactory");
  if (given.contains("sslfactory") && !verifies_nothing) {
    throw Error("the connection string has the parameter \"sslfactory\", which libpq lacks",
                "write sslmode=verify-full and sslrootcert=FILE instead");
  }
  std::string ssl = value_of("ssl");
  if (given.contains("sslmode") || ssl.empty()) return {};
  if (ssl == "true" || ssl == "1") return is_jdbc && !verifies_nothing ? "verify-full" : "require";
  return ssl == "false" || ssl == "0" ? "disable" : ssl;
}

void append_parameters(LibpqUri& uri, std::string_view query, bool is_jdbc,
                       const std::vector<std::string>& keywords) {
  const Parameters parameters = parameters_of(query, is_jdbc);
  char joint = '?';
  const auto add = [&](std::string_view name, std::string_view value) {
    if (!value.empty()) uri.text += fmt::format("{}{}={}", std::exchange(joint, '&'), name, value);
  };
  bool may_be_secret = query.find('@') != query.npos;
  for (const auto& [name, value] : parameters) {
    if (std::ranges::count(keywords, name) > 0 || name == "requiressl") {
      uri.text += fmt::format("{}{}={}", std::exchange(joint, '&'), name, value);
    } else if (other_spellings.contains(name)) {
      add(other_spellings.at(name), value);
    } else if (name == "targetServerType" && server_types.contains(value)) {
      add("target_session_attrs", server_types.at(value));
    } else if (name == "schema" || name == "currentSchema" || name == "search_path") {
      // This one is on the path anyway, and a pooler may refuse the option that sets it.
      if (value == "public") continue;
      uri.search_path = percent_decoded(value);
      // Prisma's `schema` is a name as the catalog has it.
      if (name == "schema" &&
          std::ranges::any_of(uri.search_path, [](unsigned char c) { return std::isupper(c) != 0; }))
        uri.search_path = Identifier::from_catalog(uri.search_path).quoted();
    } else if (name != "ssl" && name != "sslaccept" && name != "sslfactory" &&
               driver_tuning.find(' ' + name + ' ') == driver_tuning.npos) {
      throw unknown_parameter(name, may_be_secret, keywords);
    }
    may_be_secret = may_be_secret || name.ends_with("password");
  }
  add("sslmode", tls_mode(parameters, is_jdbc));
}

}  // namespace

std::optional<LibpqUri> as_libpq_uri(std::string_view text, const std::vector<std::string>& keywords) {
  const bool is_jdbc = text.starts_with("jdbc:");
  if (is_jdbc) text.remove_prefix(text.find(':') + 1);
  const auto in_scheme = [](unsigned char c) { return std::isalnum(c) != 0 || c == '+' || c == '_'; };
  const std::string_view scheme(text.begin(), std::ranges::find_if_not(text, in_scheme));
  text.remove_prefix(scheme.size());
  if (!text.starts_with(is_jdbc ? ":" : "://")) return std::nullopt;
  if (const auto system = scheme.substr(0, scheme.find('+'));
      system != "postgresql" && system != "postgres" && system != "postgis" && system != "pgsql") {
    throw Error(fmt::format("the connection string is for \"{}\", and not for PostgreSQL", system),
                "write postgresql://USER@HOST/DATABASE");
  }

  // JDBC may name a database alone, which is on this host.
  LibpqUri uri{text.starts_with("://") ? "postgresql" : "postgresql://localhost/"};
  if (!text.starts_with("://")) text.remove_prefix(text.starts_with(":/") ? 2 : 1);
  // As in libpq, a ? before the @ belongs to the password.
  const std::size_t login_end = is_jdbc ? text.npos : text.find_first_of("@/", 3);
  const std::size_t mark = text.find('?', login_end != text.npos && text[login_end] == '@' ? login_end : 0);
  uri.text += text.substr(0, mark);
  if (mark != text.npos) append_parameters(uri, text.substr(mark + 1), is_jdbc, keywords);
  return uri;
}

}  // namespace rowcall::pg
