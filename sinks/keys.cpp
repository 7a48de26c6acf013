#include "sinks/keys.hpp"

#include <map>

namespace rowcall {
namespace {

// Tables are easier to read with a key to a line.
// clang-format off

SettingKeys shell_keys() {
  using namespace forms;
  return {
      {"command", one_or_more(text()), "A list of arguments, or a string for /bin/sh.", required},
      {"env", map_of(secret()), "More variables for the command: templates or secrets."},
      {"directory", text(), "Where the command runs. Default: the folder of this file."}};
}

SettingKeys http_keys() {
  using namespace forms;
  const SettingForm statuses = one_or_more(integer(200, 599));
  const SettingForm oauth2 = table({
      {"token_url", secret(), "Where to ask for a token.", required},
      {"client_id", secret(), "The client's id.", required},
      {"client_secret", secret(), "The client's secret.", required},
      {"scope", one_or_more(text()), "The scopes to ask for."}});
  return {
      {"url", secret(), "An http:// or https:// URL. Templates work in its path and query.", required},
      {"method", choice({"POST", "PUT", "PATCH", "DELETE", "GET"}), "Default: \"POST\"."},
      {"headers", map_of(secret()), "Request headers: templates or secrets."},
      {"delivered_on", statuses, "Statuses that count as delivered, beside 2xx."},
      {"reject_on", statuses, "Statuses that make a failed run at once."},
      {"unreachable_on", statuses, "Statuses that pause the sink and spend no try. Default: 429, 502, 503, 504."},
      {"expect", text(), "A JSONata condition on the JSON of a 2xx response."},
      {"oauth2", oauth2, "Gets a bearer token with OAuth's client credentials grant."},
      {"signing_secret", one_or_more(secret()), "whsec_ and a key in base64, to sign each request."},
      {"ca_file", text(), "A PEM file of the only authorities to trust."},
      {"client_cert", secret(), "A client certificate in PEM: a path or a secret."},
      {"client_key", secret(), "Its private key in PEM: a path or a secret."}};
}

SettingKeys broker_keys(const char* url, const SettingKeys& own) {
  using namespace forms;
  SettingKeys keys{
      {"url", secret(), url, required},
      {"ca_file", text(), "A PEM file of the authorities to trust."},
      {"client_cert", text(), "A PEM file with a certificate to show to the server."},
      {"client_key", text(), "A PEM file with its private key. Default: client_cert."}};
  keys.insert(keys.end(), own.begin(), own.end());
  return keys;
}

SettingKeys redis_keys() {
  using namespace forms;
  return broker_keys("redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS.", {
      {"stream", text(), "XADD each event to this stream. A template."},
      {"list", text(), "Or RPUSH each body to this list. A template."},
      {"key", text(), "Or SET this key to the body, and remove it at a delete. A template."},
      {"max_length", integer(1), "Keep only this many of the newest entries of the stream or list."},
      {"ttl", quantity(), "A key expires this long after it was last set."}});
}

SettingKeys amqp_keys() {
  using namespace forms;
  return broker_keys("amqp://[USER:PASSWORD@]HOST[:PORT][/VHOST], or amqps:// for TLS.", {
      {"exchange", text(), "A template. Default: the default exchange."},
      {"routing_key", text(), "A template. Without exchange, the name of a queue."}});
}

SettingKeys nats_keys() {
  return broker_keys("nats://[USER:PASSWORD@]HOST[:PORT], or tls:// for TLS.", {
      {"subject", forms::text(), "A template. A JetStream stream must take it.", forms::required}});
}

SettingKeys kafka_keys() {
  using namespace forms;
  return {
      {"brokers", either({secret(), list_of(text())}), "\"HOST:PORT\", a list of them, or a secret.", required},
      {"topic", text(), "A template.", required},
      {"key", text(), "The message's key, as a template. Default: the entity."},
      {"headers", map_of(secret()), "Message headers: templates or secrets."},
      {"properties", map_of(anything()), "librdkafka's producer properties. A value may be a secret."}};
}

SettingKeys writing_keys(const SettingKeys& own) {
  using namespace forms;
  SettingKeys keys{
      {"database", text(), "The name in [databases] to write to. Default: the only one."},
      {"receipts", text(), "A table that makes each event's write happen only once."}};
  keys.insert(keys.end(), own.begin(), own.end());
  return keys;
}

SettingKeys sql_keys() {
  using namespace forms;
  const SettingForm statement = either({text(), table({
      {"sql", text(), "The statement.", required},
      {"when", text(), "A JSONata condition for this statement alone."}})});
  return writing_keys({
      {"statements", one_or_more(statement), "SQL to run in one transaction. Each {{ }} is a bound value."},
      {"mirror", text(), "In place of statements: a table to keep in step with the job's."}});
}

SettingKeys lua_keys() {
  using namespace forms;
  return writing_keys({
      {"script", text(), "Lua that defines fire(row, prev, event), or only its body."},
      {"file", text(), "Or a file that holds the script."},
      {"rules_table", text(), "Or a table that holds rules."}});
}

SettingKeys email_keys() {
  using namespace forms;
  const SettingForm recipients = one_or_more(text());
  const SettingForm attachment = table({
      {"column", text(), "A bytea column.", required},
      {"filename", text(), "A template.", required}});
  return {
      {"url", secret(), "smtp://HOST:PORT or smtps://HOST:PORT.", required},
      {"username", secret(), "The login's name."},
      {"password", secret(), "The login's password."},
      {"ca_file", text(), "A PEM file of the only authorities to trust."},
      {"from", text(), "\"address\" or \"Name <address>\". A template.", required},
      {"to", recipients, "Recipients, as templates."},
      {"cc", recipients, "Recipients of a copy, as templates."},
      {"bcc", recipients, "Recipients of a blind copy, as templates."},
      {"subject", text(), "A template. Default: the job and the kind of event."},
      {"html", text(), "An HTML body, as a template whose values are escaped."},
      {"attachments", one_or_more(attachment), "Columns to attach as files."}};
}

}  // namespace

const SettingKeys& common_sink_keys() {
  using namespace forms;
  static const SettingKeys keys{
      {"when", text(), "A further JSONata condition, for this sink alone."},
      {"retry", list_of(quantity()), "The waits between tries. Default: [\"30s\", \"2m\", \"10m\", \"1h\"]."},
      {"give_up_after", quantity(), "A run this long overdue fails without a try."},
      {"timeout", quantity(), "The limit for one try. Default: \"60s\"."},
      {"concurrency", integer(1, 256), "Tries in flight for each job. Default: 1."},
      {"on_failure", choice({"continue", "block"}), "\"block\" holds later events until a failed run is resolved."},
      {"rate", text(), "The most tries in a time, such as \"5/s\" or \"100/m\"."},
      {"batch_wait", quantity(), "How long a batch may wait to fill."},
      {"after", text(), "Another sink of the job, which delivers first. Its answer is $Answer."}};
  return keys;
}

const SettingKeys& body_keys() {
  using namespace forms;
  static const SettingKeys keys{
      {"body", anything(), "A template, or a table or list of them. Default: the row."},
      {"format", choice({"json", "ndjson", "form", "text"}), "Decides the body's escaping and content type."}};
  return keys;
}

const SettingKeys& batch_keys() {
  using namespace forms;
  static const SettingKeys keys{
      {"batch", integer(1, 10'000), "The most events in one try. Default: 1."},
      {"batch_body", anything(), "A template for the whole batch, which reads $Events."}};
  return keys;
}

const SettingKeys& keys_of_sink_type(std::string_view type) {
  static const std::map<std::string_view, SettingKeys> by_type{
      {"shell", shell_keys()}, {"http", http_keys()},
      {"file", {{"path", forms::text(), "A file, a named pipe, or \"-\" for stdout.", forms::required}}},
      {"redis", redis_keys()}, {"amqp", amqp_keys()}, {"kafka", kafka_keys()}, {"nats", nats_keys()},
      {"sql", sql_keys()}, {"lua", lua_keys()}, {"email", email_keys()}};
  return by_type.at(type);
}

// clang-format on

}  // namespace rowcall
