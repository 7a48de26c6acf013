#include "core/pg/npgsql.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"

namespace rowcall::pg {
namespace {

enum class Use {
  copy,     // libpq has the same setting.
  choice,   // It has, with its own spelling of the values.
  search,   // Search Path
  ignore,   // Pools, buffers and the like.
  trust,    // Trust Server Certificate
  only_off  // A security setting that libpq cannot honour.
};

struct Key {
  std::string_view name;
  Use use;
  std::string_view keyword = {};
  std::string_view choices = {};
};

constexpr Key keys[] = {
    {"Host", Use::copy, "host"},
    {"Server", Use::copy, "host"},
    {"Port", Use::copy, "port"},
    {"Database", Use::copy, "dbname"},
    {"DB", Use::copy, "dbname"},
    {"Username", Use::copy, "user"},
    {"User Id", Use::copy, "user"},
    {"UID", Use::copy, "user"},
    {"Password", Use::copy, "password"},
    {"PSW", Use::copy, "password"},
    {"PWD", Use::copy, "password"},
    {"Passfile", Use::copy, "passfile"},
    {"Application Name", Use::copy, "application_name"},
    {"Timeout", Use::copy, "connect_timeout"},
    {"Options", Use::copy, "options"},
    {"SSL Certificate", Use::copy, "sslcert"},
    {"SSL Key", Use::copy, "sslkey"},
    {"SSL Password", Use::copy, "sslpassword"},
    {"Root Certificate", Use::copy, "sslrootcert"},
    {"Kerberos Service Name", Use::copy, "krbsrvname"},
    {"Krbsrvname", Use::copy, "krbsrvname"},
    {"SSL Mode", Use::choice, "sslmode", "disable allow prefer require verify-ca verify-full"},
    {"SSL Negotiation", Use::choice, "sslnegotiation", "postgres direct"},
    {"Channel Binding", Use::choice, "channel_binding", "disable prefer require"},
    {"GSS Encryption Mode", Use::choice, "gssencmode", "disable prefer require"},
    {"Target Session Attributes", Use::choice, "target_session_attrs",
     "any primary standby prefer-primary prefer-standby read-write read-only"},
    {"Search Path", Use::search},
    {"Trust Server Certificate", Use::trust},
    {"Check Certificate Revocation", Use::only_off},
    {"Integrated Security", Use::only_off},
    {"Require Auth", Use::only_off},
    {"Pooling", Use::ignore},
    {"Minimum Pool Size", Use::ignore},
    {"Maximum Pool Size", Use::ignore},
    {"Min Pool Size", Use::ignore},
    {"Max Pool Size", Use::ignore},
    {"Connection Idle Lifetime", Use::ignore},
    {"Connection Pruning Interval", Use::ignore},
    {"Connection Lifetime", Use::ignore},
    {"Load Balance Timeout", Use::ignore},
    {"Load Balance Hosts", Use::ignore},
    {"Host Recheck Seconds", Use::ignore},
    {"Command Timeout", Use::ignore},
    {"Internal Command Timeout", Use::ignore},
    {"Cancellation Timeout", Use::ignore},
    {"Keepalive", Use::ignore},
    {"Tcp Keepalive", Use::ignore},
    {"Tcp Keepalive Time", Use::ignore},
    {"Tcp Keepalive Interval", Use::ignore},
    {"Read Buffer Size", Use::ignore},
    {"Write Buffer Size", Use::ignore},
    {"Socket Receive Buffer Size", Use::ignore},
    {"Socket Send Buffer Size", Use::ignore},
    {"Max Auto Prepare", Use::ignore},
    {"Auto Prepare Min Usages", Use::ignore},
    {"No Reset On Close", Use::ignore},
    {"Multiplexing", Use::ignore},
    {"Write Coalescing Buffer Threshold Bytes", Use::ignore},
    {"Enlist", Use::ignore},
    {"Encoding", Use::ignore},
    {"Client Encoding", Use::ignore},
    {"Timezone", Use::ignore},
    {"Persist Security Info", Use::ignore},
    {"Include Error Detail", Use::ignore},
    {"Include Realm", Use::ignore},
    {"Log Parameters", Use::ignore},
    {"Server Compatibility Mode", Use::ignore},
    {"Load Table Composites", Use::ignore},
    {"Array Nullability Mode", Use::ignore},
};

// Keys and choices compare without case, spaces and dashes.
std::string folded(std::string_view text) {
  std::string result;
  for (const unsigned char c : text) {
    if (c != ' ' && c != '-') result += static_cast<char>(std::tolower(c));
  }
  return result;
}

const Key* npgsql_key(std::string_view name) {
  const auto wanted = folded(name);
  const auto* key =
      std::ranges::find_if(keys, [&](const Key& known) { return folded(known.name) == wanted; });
  return key == std::end(keys) ? nullptr : key;
}

std::string take_value(std::string_view& text, const Key& key) {
  text = trimmed(text);
  if (!text.starts_with('\'') && !text.starts_with('"')) return std::string(trimmed(take_until(text, ";")));
  if (const auto value = take_quoted(text); value && is_blank(take_until(text, ";"))) return *value;
  throw Error(fmt::format("the quotes around {} in the connection string do not match", key.name),
              "write a quote twice to have it inside a quoted value");
}

std::string chosen(const Key& key, std::string_view value) {
  for (auto choices = key.choices; !choices.empty();) {
    const auto choice = trimmed(take_until(choices, " "));
    if (folded(choice) == folded(value)) return std::string(choice);
  }
  throw Error(fmt::format("{} in the connection string has an unknown value", key.name),
              fmt::format("use one of: {}", key.choices));
}

bool is_on(std::string_view value) {
  return folded(value) != "false" && folded(value) != "no";
}

// Npgsql writes "a:5433,b", where libpq has one list of hosts and one of ports.
void split_hosts(Options& options) {
  if (!options.contains("host")) return;
  const std::string usual_port = options.contains("port") ? options["port"] : "";
  std::string hosts;
  std::string ports;
  bool any_port = false;
  for (std::string_view list = options["host"]; !list.empty();) {
    auto host = trimmed(take_until(list, ","));
    std::string_view port = usual_port;
    const auto colon = host.rfind(':');
    if (colon != std::string_view::npos && colon > 0 && (host.find(':') == colon || host[colon - 1] == ']')) {
      port = host.substr(colon + 1);
      host = host.substr(0, colon);
      any_port = true;
    }
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    hosts.append(",").append(host);
    ports.append(",").append(port);
  }
  options["host"] = hosts.substr(1);
  if (any_port) options["port"] = ports.substr(1);
}

// The name is not repeated: after a stray semicolon, it is the rest of a password.
Error unknown_key(std::string_view name, int number) {
  std::vector<std::string> known;
  for (const auto& key : keys) known.emplace_back(key.name);
  const auto nearest = did_you_mean(name, known);
  return Error(fmt::format("part {} of the connection string is not a known Key=Value", number),
               nearest.empty() ? "put a value that holds a semicolon in quotes" : nearest);
}

}  // namespace

void add_search_path(Options& options, std::string_view path) {
  if (path.empty()) return;
  std::string& option = options["options"];
  option += option.empty() ? "-c search_path=" : " -c search_path=";
  for (const unsigned char c : path) {
    if (std::isspace(c) != 0 || c == '\\') option += '\\';
    option += static_cast<char>(c);
  }
}

bool is_npgsql_key(std::string_view key) {
  return npgsql_key(trimmed(key)) != nullptr;
}

Options parse_npgsql(std::string_view text) {
  Options options;
  std::string search_path;
  bool distrusts = false;
  for (int number = 1; !(text = trimmed(text)).empty();) {
    if (text.starts_with(';')) {
      text.remove_prefix(1);
      continue;
    }
    const bool has_value = text.find('=') != std::string_view::npos;
    const auto name = trimmed(take_until(text, "="));
    const Key* key = has_value ? npgsql_key(name) : nullptr;
    if (key == nullptr) throw unknown_key(name, number);
    ++number;
    const auto value = take_value(text, *key);
    if (value.empty()) continue;
    if (key->use == Use::copy) options[std::string(key->keyword)] = value;
    if (key->use == Use::choice) options[std::string(key->keyword)] = chosen(*key, value);
    if (key->use == Use::search) search_path = value;
    if (key->use == Use::trust) distrusts = !is_on(value);
    if (key->use == Use::only_off && is_on(value)) {
      throw Error(fmt::format("{} in the connection string is not supported", key->name),
                  "remove it, or write the connection in libpq's form");
    }
  }
  if (distrusts && options.contains("sslmode") && options["sslmode"] == "require") {
    throw Error("SSL Mode=Require does not verify the server, as Trust Server Certificate=false asks",
                "use SSL Mode=VerifyFull");
  }
  add_search_path(options, search_path);
  // libpq has no such value, and it is what rowcall does when none is set.
  if (const auto target = options.find("target_session_attrs");
      target != options.end() && target->second == "prefer-primary") {
    options.erase(target);
  }
  split_hosts(options);
  return options;
}

}  // namespace rowcall::pg
