#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/settings/units.hpp"
#include "sinks/redis/key_owners.hpp"
#include "sinks/redis/redis_connection.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

constexpr UrlScheme redis_scheme{"redis", "rediss", 6379, 6379};

class Redis final : public Broker {
 public:
  explicit Redis(RedisSettings settings) : settings_(std::move(settings)) {
    for (const Expression& hole : settings_.name.holes()) {
      for (std::string& column : hole.column_names()) columns_.push_back(std::move(column));
      reads_beyond_row_ |= hole.uses_variable("Related") || hole.uses_variable("Answer");
    }
  }

  std::string address() const override {
    const BrokerUrl& endpoint = settings_.endpoint;
    return endpoint.path.empty() ? endpoint.address : endpoint.address + "/" + endpoint.path;
  }

  void route(Scope& scope, Message& message) const override {
    std::string name = settings_.name.render(scope, Escaping::name);
    message.fields.resize(2);
    if (settings_.kind == RedisSettings::Kind::key) {
      if (message.job_watches_changes) claim(scope, message);
      if (scope.event().kind == EventKind::remove) {
        message.fields[redis_removed] = std::move(name);
        return;
      }
      if (auto earlier = key_before_update(scope); earlier != name)
        message.fields[redis_removed] = std::move(earlier);
    }
    message.fields[redis_written] = std::move(name);
  }

  bool has_body(const Message& message) const override { return message.fields[redis_written].has_value(); }

  bool keeps_latest() const override { return settings_.kind == RedisSettings::Kind::key; }

  MakeSender around(MakeSender make, SinkHost& host) const override {
    return heeding_key_owners(std::move(make), host);
  }

  std::string describe(const Message& message) const override {
    std::string lines;
    if (const auto& key = message.fields[redis_removed]) lines += fmt::format("remove key: {}\n", *key);
    if (!has_body(message)) return lines;
    lines += fmt::format("{}: {}\n", name_of(settings_.kind), field_of(message, redis_written));
    if (settings_.kind == RedisSettings::Kind::stream)
      lines += fmt::format("id: {}\n", message.event->id.text());
    if (!settings_.ttl_milliseconds.empty())
      lines += fmt::format("ttl: {}\n", format_duration(Duration(std::stoll(settings_.ttl_milliseconds))));
    return lines;
  }

  std::unique_ptr<BrokerConnection> connect(Deadline deadline) const override {
    return connect_redis(settings_, deadline);
  }

 private:
  void claim(Scope& scope, Message& message) const {
    const std::vector<std::string>& key = scope.event().origin->key;
    const auto is_read = [&](const std::string& column) { return std::ranges::count(columns_, column) > 0; };
    if (key.empty() || (!reads_beyond_row_ && std::ranges::all_of(key, is_read))) return;
    message.content = KeyClaim{scope.event().origin->table, Json(Json::Array(key.begin(), key.end())).dump(),
                               entity_of(scope.trigger_data(), key), reads_beyond_row_};
  }

  // An update of a column that the key is made of would otherwise leave the old values under the old key.
  std::optional<std::string> key_before_update(Scope& scope) const {
    if (scope.event().old_row.empty()) return std::nullopt;
    Event earlier = scope.event();
    earlier.row = earlier.old_row;
    Scope earlier_scope(earlier, scope.job());
    try {
      return settings_.name.render(earlier_scope, Escaping::name);
    } catch (const Error&) {
      return std::nullopt;  // The old values made no key, so none was set.
    }
  }

  RedisSettings settings_;
  std::vector<std::string> columns_;  // Those that the name is built from.
  bool reads_beyond_row_ = false;
};

std::optional<BrokerUrl> read_redis_url(Section& section) {
  auto endpoint = read_broker_url(section, redis_scheme);
  if (!endpoint) return endpoint;
  if (endpoint->user && !endpoint->password) {
    hide(*endpoint->user);
    section.error("url", "url has a user but no password",
                  "a password alone is written redis://:PASSWORD@HOST");
  }
  if (endpoint->path.find_first_not_of("0123456789") != std::string::npos) {
    section.error("url", "the path of url must be a database number", "for example, redis://localhost/2");
  }
  return endpoint;
}

void read_redis_destination(Section& section, RedisSettings& settings) {
  using enum RedisSettings::Kind;
  int given = 0;
  for (const auto kind : {stream, list, key}) {
    if (!section.has(name_of(kind))) continue;
    settings.kind = kind;
    ++given;
  }
  const std::string_view setting = name_of(settings.kind);
  if (given != 1) {
    section.error(
        setting,
        settings.kind == key ? "give only one of stream, list and key" : "give either stream or list",
        R"(for example, stream = "orders"; or key = "order:{{ id }}" to keep a value for each row)");
  }
  if (auto name = section.text_template(setting)) {
    if (fixed_text(*name) == "") section.error(setting, fmt::format("{} is empty", setting));
    settings.name = std::move(*name);
  }
  if (const auto limit = section.integer("max_length")) {
    if (settings.kind == key) section.error("max_length", "max_length needs stream or list");
    settings.max_length = std::to_string(*limit);
  }
  if (const auto ttl = section.duration("ttl", Duration(1))) {
    if (settings.kind != key) section.error("ttl", "ttl needs key", "max_length bounds a stream or a list");
    settings.ttl_milliseconds = std::to_string(ttl->count());
  }
}

std::unique_ptr<Sink> parse_redis_sink(const SinkInput& input) {
  Section& section = input.section;
  const auto endpoint = read_redis_url(section);
  RedisSettings settings{.endpoint = endpoint.value_or(BrokerUrl()),
                         .tls = read_tls_files(section, endpoint, redis_scheme)};
  read_redis_destination(section, settings);
  return broker_sink(input.settings, std::make_shared<Redis>(std::move(settings)));
}

// clang-format off
SettingKeys redis_keys() {
  using namespace forms;
  return broker_keys("`redis://[[USER]:PASSWORD@]HOST[:6379][/DATABASE]`, or `rediss://` for TLS.", {
      {"stream", text(), "`XADD` to this key, with the fields `id` and `body`. A template."},
      {"list", text(), "Or `RPUSH` the body to this key. A template."},
      {"key", text(), "Or `SET` this key to the body; a delete removes it. A template."},
      {"max_length", integer(1),
       "Keep only this many of the newest entries of a stream or list. The rest are dropped, read or not. "
       "Default: no limit."},
      {"ttl", quantity(), "A `key` expires this long after it was last set. Default: never."}});
}
// clang-format on

}  // namespace

SinkType redis_sink_type() {
  return {.parse = parse_redis_sink, .keys = redis_keys(), .replaces_body = "key"};
}

}  // namespace rowcall
