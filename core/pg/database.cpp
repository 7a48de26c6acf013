#include "core/pg/database.hpp"

#include <libpq-fe.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/pg/driver_uri.hpp"
#include "core/pg/login.hpp"
#include "core/pg/npgsql.hpp"
#include "core/text.hpp"

namespace rowcall::pg {
namespace {

using Parsed = Handle<PQconninfoOption, PQconninfoFree>;

constexpr auto npos = std::string_view::npos;
constexpr const char* forms =
    "write \"host=db dbname=shop user=reader\", \"postgresql://reader@db/shop\" or "
    "\"Host=db;Database=shop;Username=reader\"";

std::vector<std::string> libpq_keywords() {
  std::vector<std::string> keywords;
  const Parsed all(PQconninfoParse("", nullptr));
  for (const auto* option = all.get(); option != nullptr && option->keyword != nullptr; ++option) {
    keywords.emplace_back(option->keyword);
  }
  return keywords;
}

// Both forms may start with `host=`, and a libpq password may hold a semicolon.
bool is_npgsql(std::string_view text) {
  const auto equals = text.find('=');
  if (equals == npos) return false;
  const auto key = trimmed(text.substr(0, equals));
  const auto semicolon = text.find(';', equals);
  const auto keywords = libpq_keywords();
  if (std::ranges::find(keywords, key) == keywords.end()) return is_npgsql_key(key) || semicolon != npos;
  if (semicolon == npos || text.find('=', equals + 1) < semicolon) return false;
  const auto rest = text.substr(semicolon + 1);
  return key != "password" || is_npgsql_key(rest.substr(0, rest.find('=')));
}

// libpq quotes the text that it stumbled on, which may be part of a password.
Error libpq_error(std::string_view message, bool uri) {
  constexpr std::string_view unknown = "invalid connection option \"";
  if (message.starts_with(unknown)) {
    const auto name = message.substr(unknown.size(), message.rfind('"') - unknown.size());
    const auto nearest = did_you_mean(name, libpq_keywords());
    return Error("the connection string has an unknown key", nearest.empty() ? forms : nearest);
  }
  if (uri) return Error("the connection string is not a valid URI", encode_password);
  if (message.starts_with("unterminated"))
    return Error("the connection string has a quote that is not closed");
  return Error("the connection string has a word that is not key=value", forms);
}

Options options_of(const Parsed& parsed) {
  Options options;
  for (const auto* option = parsed.get(); option != nullptr && option->keyword != nullptr; ++option) {
    if (option->val != nullptr) options[option->keyword] = option->val;
  }
  return options;
}

Options parse_libpq(const std::string& text) {
  char* raw_message = nullptr;
  const Parsed parsed(PQconninfoParse(text.c_str(), &raw_message));
  const Handle<char, PQfreemem> message(raw_message);
  if (!parsed) throw libpq_error(message ? message.get() : "", text.starts_with("postgresql://"));
  return options_of(parsed);
}

// libpq applies a string's service file only when it starts to connect. The invalid `sslmode` stops it before
// it looks up any host, and the password keeps it from reading the password file.
Options with_defaults(const std::string& conninfo) {
  const Handle<PGconn, PQfinish> unconnected(PQconnectStart((conninfo + " sslmode=- password=-").c_str()));
  return options_of(Parsed(PQconninfo(unconnected.get())));
}

std::vector<std::string> items_of(std::string_view list) {
  std::vector<std::string> items;
  const bool ends_with_empty = list.ends_with(',');
  while (!list.empty()) items.emplace_back(take_until(list, ","));
  if (ends_with_empty) items.emplace_back();
  return items;
}

// A badly written password ends up in the host or port, which libpq's errors would then show.
void check_address(const Options& options, const char* hint) {
  if (const auto port = options.find("port");
      port != options.end() && port->second.find_first_not_of("0123456789, ") != npos) {
    throw Error("the port in the connection string is not a number", hint);
  }
  if (const auto host = options.find("host"); host != options.end() && !host->second.starts_with('/') &&
                                              host->second.find_first_of("@=;", 1) != npos) {
    throw Error("the host in the connection string is not a name or an address", hint);
  }
}

Options options_in_any_form(std::string_view text) {
  const auto uri = as_libpq_uri(text, libpq_keywords());
  // As in psql, a lone word is the name of a database. Anything more may be a mangled login.
  if (!uri && !text.empty() && text.find_first_of("=:@/; \t\r\n") == npos)
    return {{"dbname", std::string(text)}};
  Options options = uri               ? parse_libpq(uri->text)
                    : is_npgsql(text) ? parse_npgsql(text)
                                      : parse_libpq(std::string(text));
  if (uri) add_search_path(options, uri->search_path);
  check_address(options, uri ? encode_password : forms);
  return options;
}

std::string conninfo_of(const Options& options) {
  std::string text;
  for (const auto& [keyword, value] : options) {
    text += (text.empty() ? "" : " ") + keyword + "='";
    for (const char c : value) {
      if (c == '\'' || c == '\\') text += '\\';
      text += c;
    }
    text += '\'';
  }
  return text;
}

}  // namespace

const Database* default_database(const std::vector<Database>& databases) {
  if (databases.size() == 1) return databases.data();
  if (std::ranges::count(databases, false, &Database::holds_state) != 1) return nullptr;
  return &*std::ranges::find(databases, false, &Database::holds_state);
}

ConnectionString ConnectionString::parse(std::string_view text) {
  text = trimmed(text);
  if (text.find('\0') != npos) throw Error("the connection string holds a NUL character");
  const Options options = options_in_any_form(text);

  bool has_password = false;
  for (const auto& [keyword, value] : options) {
    if (!keyword.ends_with("password") || value.empty()) continue;
    hide(value);
    has_password = true;
  }
  return {Secret(conninfo_of(options), has_password), has_password};
}

ConnectionString ConnectionString::with_password(const std::string& password) const {
  Options options = parse_libpq(conninfo.reveal());
  hide(options["password"] = password);
  return {Secret(conninfo_of(options), true), true};
}

std::string ConnectionString::without_password() const {
  Options options = parse_libpq(conninfo.reveal());
  std::erase_if(options, [](const auto& option) { return option.first.ends_with("password"); });
  return conninfo_of(options);
}

std::string ConnectionString::address() const {
  Options options = parse_libpq(conninfo.reveal());
  Options picked;
  for (const char* key : {"host", "hostaddr", "port", "dbname", "service"}) picked[key] = options[key];
  // A database that is not named is the one with the role's name.
  if (picked["dbname"].empty()) picked["user"] = options["user"];
  return conninfo_of(picked);
}

std::string ConnectionString::database_name() const {
  return with_defaults(conninfo.reveal())["dbname"];
}

bool ConnectionString::has_same_target(const ConnectionString& other) const {
  const auto target = [](const ConnectionString& each) {
    return each.login && each.login->is_fetched() ? each.login->identity_of_connection()
                                                  : each.without_password();
  };
  return target(*this) == target(other);
}

bool ConnectionString::operator==(const ConnectionString& other) const {
  if (!login || !other.login) return login == other.login && conninfo == other.conninfo;
  // A login follows its password by itself.
  return login->identity() == other.login->identity() &&
         (conninfo == other.conninfo || without_password() == other.without_password());
}

HostChoice ConnectionString::hosts_to_choose_from() const {
  constexpr const char* target = "target_session_attrs";
  if (parse_libpq(conninfo.reveal()).contains(target) || std::getenv("PGTARGETSESSIONATTRS") != nullptr)
    return {};
  Options options = with_defaults(conninfo.reveal());
  if (options[target] != "any") return {};

  auto names = items_of(options["host"]);
  auto addresses = items_of(options["hostaddr"]);
  auto ports = items_of(options["port"]);
  const std::size_t count = std::max(names.size(), addresses.size());
  if (names.empty()) names.resize(count);
  if (addresses.empty()) addresses.resize(count);
  if (ports.size() <= 1) ports.assign(count, options["port"]);
  // libpq has the better words for lists that do not match.
  if (count < 2 || names.size() != addresses.size() || ports.size() != count) return {};

  HostChoice choice{.in_random_order = options["load_balance_hosts"] == "random"};
  choice.hosts.reserve(count);
  for (std::size_t at = 0; at < count; ++at)
    choice.hosts.push_back(
        conninfo_of({{"host", names[at]}, {"hostaddr", addresses[at]}, {"port", ports[at]}}));
  return choice;
}

}  // namespace rowcall::pg
