#include "sinks/registry.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <string_view>

#include "core/error.hpp"
#include "sinks/batch.hpp"
#include "sinks/keys.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;

constexpr Duration longest_timeout = 24h;

struct SinkType {
  std::string_view name;
  std::unique_ptr<Sink> (*parse)(const SinkInput&);  // Null if it was left out of this build.
  std::optional<BodyFormat> format;                  // The default; nothing if it takes no body.
  bool takes_batch = false;
  std::string_view replaces_body;  // A key of its own that makes `body` needless.
};

constexpr std::array sink_types{
    SinkType{"shell", parse_shell_sink, BodyFormat::json, true},
    SinkType{"http", parse_http_sink, BodyFormat::json, true},
    SinkType{"file", parse_file_sink, BodyFormat::json},
    SinkType{"redis", ROWCALL_WITH_REDIS ? parse_redis_sink : nullptr, BodyFormat::json, false, "key"},
    SinkType{"amqp", ROWCALL_WITH_AMQP ? parse_amqp_sink : nullptr, BodyFormat::json},
    SinkType{"kafka", ROWCALL_WITH_KAFKA ? parse_kafka_sink : nullptr, BodyFormat::json},
    SinkType{"nats", ROWCALL_WITH_NATS ? parse_nats_sink : nullptr, BodyFormat::json},
    SinkType{"sql", parse_sql_sink, std::nullopt},
    SinkType{"lua", parse_lua_sink, std::nullopt},
    SinkType{"email", parse_email_sink, BodyFormat::text, true, "html"},
};

const SettingKeys& type_key() {
  static const SettingKeys keys = [] {
    std::vector<std::string> names(sink_types.size());
    std::ranges::transform(sink_types, names.begin(), &SinkType::name);
    return SettingKeys{{"type", forms::choice(names), "The kind of receiver.", SettingKey::required}};
  }();
  return keys;
}

const SinkType* read_type(Section& section) {
  if (!section.require("type", "for example, type = \"http\"")) return nullptr;
  const auto name = section.choice("type");
  if (!name) return nullptr;
  const SinkType* type = &*std::ranges::find(sink_types, *name, &SinkType::name);
  if (type->parse != nullptr) return type;
  section.error("type", fmt::format("this rowcall was built without the {} sink", *name),
                "install the packaged rowcall, or build with every ROWCALL_WITH_ option on");
  return nullptr;
}

void refuse_key(Section& section, std::string_view key, const SinkType& type, std::string hint) {
  if (!section.has(key)) return;
  section.error(key, fmt::format("{} has no effect on a sink of type {}", key, type.name), std::move(hint));
}

void read_body(Section& section, const SinkType& type, SinkSettings& settings) {
  if (!type.format) {
    for (const char* key : {"body", "format"}) refuse_key(section, key, type, "remove it");
    settings.body_is_default = false;
    return;
  }
  BodyFormat format = *type.format;
  if (const auto name = section.choice("format")) {
    format = *name == "json"     ? BodyFormat::json
             : *name == "ndjson" ? BodyFormat::ndjson
             : *name == "form"   ? BodyFormat::form
                                 : BodyFormat::text;
  }
  const Setting* body = section.get("body");
  settings.body_is_default = body == nullptr && !section.has("batch_body") &&
                             (type.replaces_body.empty() || !section.has(type.replaces_body));
  if (body == nullptr && format == BodyFormat::json) return;
  try {
    settings.body =
        Body(body != nullptr ? body->to_json() : Json("{{ $TriggerData }}"), format, section.vars());
    if (body == nullptr) return;
    section.note_names(settings.body.bare_names(), body->place);
    refuse_all_events(section, *body, settings.body.holes());
  } catch (const Error& error) {
    section.error("body", fmt::format("body: {}", error.what()), error.hint());
  }
}

void read_batch(Section& section, const SinkType& type, SinkSettings& settings) {
  if (!type.takes_batch) {
    for (const char* key : {"batch", "batch_body"})
      refuse_key(section, key, type, "only shell, http and email sinks take it");
    return;
  }
  settings.batch = static_cast<std::size_t>(section.integer("batch").value_or(1));
  const BodyFormat format = settings.body.format();
  const bool can_be_joined =
      format == type.format || format == BodyFormat::json || format == BodyFormat::ndjson;
  if (section.has("batch_body")) {
    section.require("batch",
                    "batch_body is for a batch; say how many events that may have, as in batch = 100");
  } else if (settings.batch > 1 && !can_be_joined) {
    section.error("batch", "a batch is made of JSON bodies",
                  "add batch_body, or remove either batch or format");
  }
}

std::vector<Duration> read_retry(Section& section) {
  const Setting* retry = section.get("retry");
  if (retry == nullptr) return {30s, 2min, 10min, 1h};
  std::vector<Duration> waits;
  // A bare number could be a count of tries as well as seconds.
  if (retry->type != Setting::Type::array) {
    section.error("retry", "retry must be a list of the waits between tries",
                  R"(retry = ["30s", "2m"] is three tries, and retry = [] is one)");
    return waits;
  }
  for (const Setting& wait : retry->children) {
    if (const auto duration = section.duration(wait)) waits.push_back(*duration);
  }
  return waits;
}

void read_delivery(Section& section, SinkSettings& settings) {
  settings.when = section.expression("when");
  if (settings.when) refuse_all_events(section, *section.get("when"), {*settings.when});
  settings.retry = read_retry(section);
  settings.give_up_after = section.duration("give_up_after", 1ms);
  settings.timeout = section.duration("timeout", 1ms).value_or(settings.timeout);
  if (settings.timeout > longest_timeout) section.error("timeout", "timeout must be at most 24h");
  settings.concurrency = static_cast<std::size_t>(section.integer("concurrency").value_or(1));
  settings.block_on_failure = section.choice("on_failure") == "block";
}

}  // namespace

SinkConfig parse_sink(const std::string& name, Section& section, const std::vector<pg::Database>& databases,
                      std::optional<Stopwatch::duration> gap) {
  SinkConfig config;
  config.gap = gap;
  config.name = name;
  config.place = section.table().place;
  for (const SettingKeys* keys : {&type_key(), &common_sink_keys(), &body_keys(), &batch_keys()})
    section.define(*keys);
  const SinkType* type = read_type(section);
  read_delivery(section, config);
  if (type != nullptr) {
    config.type = type->name;
    section.define(keys_of_sink_type(type->name));
    read_body(section, *type, config);
    read_batch(section, *type, config);
    config.sink = type->parse({section, config, databases});
    section.refuse_unknown_keys();
  } else {
    config.body_is_default = false;  // Spares the jobs that use it a second, misleading error.
  }
  return config;
}

Json sink_schema() {
  Json::Array by_type;
  for (const SinkType& type : sink_types) {
    SettingKeys keys = type_key();
    const auto add = [&](const SettingKeys& more) { keys.insert(keys.end(), more.begin(), more.end()); };
    add(keys_of_sink_type(type.name));
    add(common_sink_keys());
    if (type.format) add(body_keys());
    if (type.takes_batch) add(batch_keys());
    const auto is_of_type =
        fmt::format(R"({{"properties":{{"type":{{"const":"{}"}}}},"required":["type"]}})", type.name);
    by_type.emplace_back(
        Json::Object{{"if", Json::parse(is_of_type)}, {"then", forms::table(keys).json_schema()}});
  }
  Json::Object schema = forms::table(type_key()).json_schema().members();
  std::erase_if(schema, [](const Json::Member& member) { return member.first == "additionalProperties"; });
  schema.emplace_back("allOf", std::move(by_type));
  return schema;
}

}  // namespace rowcall
