#include "sinks/registry.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <optional>
#include <string_view>

#include "core/error.hpp"
#include "core/text.hpp"
#include "sinks/batch.hpp"
#include "sinks/renewing_sink.hpp"

namespace rowcall {

// The build writes this file, with a line for each folder.
#define BUILT_SINK_TYPE(name) SinkType name##_sink_type();
#define ABSENT_SINK_TYPE(name)
#include "sink_types.inc"
#undef BUILT_SINK_TYPE
#undef ABSENT_SINK_TYPE

namespace {

using namespace std::chrono_literals;

constexpr Duration longest_timeout = 24h;

// Tables are easier to read with a key to a line.
// clang-format off
const SettingKeys& common_sink_keys() {
  using namespace forms;
  static const SettingKeys keys{
      {"when", text(),
       "A further condition, for this sink alone. An event that fails it is `skipped`."},
      {"retry", list_of(quantity()), "The waits between tries, with a little jitter. `[]` is one try.",
       by_default(Json::Array{"30s", "2m", "10m", "1h"})},
      {"give_up_after", quantity(),
       "A run that is overdue by this long fails without being tried. Default: never."},
      {"timeout", quantity(), "For one try; at most 24 hours.", by_default("60s")},
      {"concurrency", integer(1, 256),
       "Tries in flight for each job, up to 256. One entity's events still go in order, and wait behind one "
       "that is being retried.", by_default(1)},
      {"on_failure", choice({"continue", "block"}),
       "`\"block\"` holds the job's later events for this sink until the failed run succeeds or is "
       "discarded. Default: `\"continue\"`."},
      {"rate", text(),
       "[At most this many](delivery.md#rate) sends: `\"5/s\"`, `\"100/m\"` or `\"1000/h\"`."},
      {"batch_wait", quantity(),
       "How long a batch may wait to fill, from when its oldest event became due."},
      {"latest", flag(),
       "The receiver [holds each row's newest version](delivery.md#copies-of-a-table), as a search index or "
       "a cache does."},
      {"after", text(),
       "Another sink of the job, which has to [deliver the event first](delivery.md#steps)."}};
  return keys;
}

const SettingKeys& body_keys() {
  using namespace forms;
  static const SettingKeys keys{
      {"body", anything(),
       "A [template](expressions.md#templates), or a table or array of them. A job that fires on more than "
       "inserts needs a `body` (often `\"{{ $Event }}\"`), `html` or `batch_body`, so that a delete never "
       "looks like a new row. Not for `sql` and `lua`. Default: `\"{{ $TriggerData }}\"`."},
      {"envelope", choice({"cloudevents", "debezium"}),
       "[`\"cloudevents\"` or `\"debezium\"`](#envelopes), in place of `body`."},
      {"format", choice({"json", "ndjson", "form", "text"}),
       "`\"json\"`, `\"text\"`, `\"form\"` or [`\"ndjson\"`](#ndjson). Decides the escaping and the content "
       "type. Default: `\"json\"`; email `\"text\"`."}};
  return keys;
}

const SettingKeys& batch_keys() {
  using namespace forms;
  static const SettingKeys keys{
      {"batch", integer(1, 10'000),
       "`shell`, `http` and `email`: up to this many events in [one try](#batches), at most 10,000.", by_default(1)},
      {"batch_body", anything(),
       "A [template for the whole batch](#batch_body). Default: the bodies, joined."}};
  return keys;
}
// clang-format on

const SettingKeys& type_key() {
  static const SettingKeys keys{
      {"type", forms::choice(names_in(sink_types())),
       "[`shell`](#shell), [`file`](#file), [`http`](http.md), [`email`](email.md), [`sql`, "
       "`lua`](actions.md), or [`redis`, `amqp`, `kafka`, `nats`, `sqs`](queues.md).",
       forms::required}};
  return keys;
}

const SinkType* read_type(Section& section) {
  if (!section.require("type", "for example, type = \"http\"")) return nullptr;
  const auto name = section.choice("type");
  if (!name) return nullptr;
  const SinkType* type = &sink_type_named(*name);
  if (type->parse != nullptr) return type;
  section.error("type", fmt::format("this rowcall was built without the {} sink", *name),
                "install the packaged rowcall, or build with every ROWCALL_WITH_ option on");
  return nullptr;
}

void refuse_key(Section& section, std::string_view key, const SinkType& type, std::string hint) {
  if (!section.has(key)) return;
  section.error(key, fmt::format("{} has no effect on a sink of type {}", key, type.name), std::move(hint));
}

void read_envelope(Section& section, SinkSettings& settings) {
  settings.body_is_default = false;
  const auto name = section.choice("envelope");
  const std::string format = section.choice("format").value_or("json");
  if (section.has("body"))
    section.error("envelope", "envelope takes the place of body", "remove one of them");
  if (format != "json" && format != "ndjson")
    section.error("format", "an envelope is JSON", R"(remove format, or write "ndjson")");
  if (!name) return;
  settings.envelope = *name == "debezium" ? Envelope::debezium : Envelope::cloudevents;
  settings.body = body_of(settings.envelope, format == "ndjson" ? BodyFormat::ndjson : BodyFormat::json);
}

void read_body(Section& section, const SinkType& type, SinkSettings& settings) {
  if (!type.format) {
    for (const char* key : {"body", "envelope", "format"}) refuse_key(section, key, type, "remove it");
    settings.body_is_default = false;
    return;
  }
  if (section.has("envelope")) return read_envelope(section, settings);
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
    section.note_names(settings.body.holes(), *body);
    refuse_all_events(section, *body, settings.body.holes());
  } catch (const Error& error) {
    section.error("body", fmt::format("body: {}", error.what()), error.hint());
  }
}

void read_batch(Section& section, const SinkType& type, SinkSettings& settings) {
  if (!type.takes_batch) {
    for (const char* key : {"batch", "batch_body"})
      refuse_key(section, key, type, "only " + sink_types_with(&SinkType::takes_batch) + " sinks take it");
    return;
  }
  settings.takes_batch = true;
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
  const Setting* retry = section.get_or_default("retry");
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

Stopwatch::duration parse_rate(const std::string& text) {
  double count = 0;
  const std::string_view unit(
      std::from_chars(text.data(), text.data() + text.size(), count, std::chars_format::fixed).ptr,
      text.data() + text.size());
  if (unit.size() == text.size() || (unit != "/s" && unit != "/m" && unit != "/h"))
    throw Error(fmt::format("\"{}\" is not a rate", text), R"(write "5/s", "100/m" or "1000/h")");
  if (!(count >= 0.001 && count <= 1'000'000)) throw Error("the number must be from 0.001 to 1000000");
  const std::chrono::duration<double> period = unit == "/s" ? 1s : unit == "/m" ? 60s : 3600s;
  return std::chrono::ceil<Stopwatch::duration>(period / count);
}

void read_batch_wait(Section& section, SinkSettings& sink) {
  sink.batch_wait = section.duration("batch_wait", Duration(1));
  if (!sink.batch_wait || sink.type.empty()) return;
  if (sink.batch == 1) {
    section.error("batch_wait", "batch_wait has no effect without a batch", "add batch = 100, for example");
  } else if (sink.give_up_after && *sink.give_up_after <= *sink.batch_wait) {
    section.error("batch_wait", "batch_wait must be shorter than give_up_after",
                  "otherwise a run fails while it waits for its batch");
  }
}

void read_after(Section& section, SinkSettings& sink) {
  const std::optional<std::string> after = section.text("after");
  if (after && after->empty()) section.error("after", "after is empty", "name a sink of the same job");
  sink.after = after.value_or("");
  // JSONata has no other way to spell a variable, and an answer that nobody reads is not worth saving.
  const bool names_answer = section.table().to_json().dump().find("$Answer") != std::string::npos;
  sink.reads_answer = names_answer && !sink.after.empty();
  if (names_answer && !section.has("after"))
    section.warn("after", "$Answer has no value without after",
                 R"(name the sink that answers, as in after = "erp")");
}

void read_latest(Section& section, SinkConfig& sink) {
  const bool is_implied = sink.sink && sink.sink->traits().keeps_latest;
  const std::optional<bool> written = section.flag("latest");
  sink.latest = is_implied || written.value_or(false);
  if (is_implied && written == false)
    section.error("latest", "this sink always holds each row's newest version", "take out latest");
  if (written == true && !is_implied && sink.reads_answer) {
    section.error("latest", "latest cannot go with $Answer, since a row that is read again has no answer",
                  "take out one of them");
  }
}

void read_delivery(Section& section, SinkSettings& settings) {
  if (const Setting* rate = section.get("rate"))
    settings.gap = section.attempt(*rate, [&] { return parse_rate(rate->to_json().text()); });
  settings.when = section.expression("when");
  if (settings.when) refuse_all_events(section, *section.get("when"), {*settings.when});
  settings.retry = read_retry(section);
  settings.give_up_after = section.duration("give_up_after", 1ms);
  settings.timeout = section.duration("timeout", 1ms).value_or(longest_timeout);
  if (settings.timeout > longest_timeout) section.error("timeout", "timeout must be at most 24h");
  settings.concurrency = static_cast<std::size_t>(section.integer("concurrency").value_or(1));
  settings.block_on_failure = section.choice("on_failure") == "block";
}

}  // namespace

const std::vector<SinkType>& sink_types() {
  static const std::vector<SinkType> types = [] {
    std::vector<SinkType> all;
#define BUILT_SINK_TYPE(type) all.emplace_back(type##_sink_type()).name = #type;
#define ABSENT_SINK_TYPE(type) all.push_back({#type});
#include "sink_types.inc"
    return all;
  }();
  return types;
}

const SinkType& sink_type_named(std::string_view name) {
  return *std::ranges::find(sink_types(), name, &SinkType::name);
}

std::string sink_types_with(bool SinkType::*trait) {
  std::vector<std::string> names;
  for (const SinkType& type : sink_types()) {
    if (type.*trait) names.push_back(type.name);
  }
  std::string list = quoted_list(names, "and");
  std::erase(list, '"');
  return list;
}

const pg::Database* database_for(Section& section, const std::vector<pg::Database>& databases) {
  const auto name = section.text("database");
  const auto place = name ? section.refer("database", "database", *name, names_in(databases)) : std::nullopt;
  return place ? &databases[*place] : nullptr;
}

namespace {

SinkConfig parse_keys(const std::string& name, Section& section, const std::vector<pg::Database>& databases) {
  SinkConfig config;
  config.name = name;
  config.place = section.table().place;
  for (const SettingKeys* keys : {&type_key(), &common_sink_keys(), &body_keys(), &batch_keys()})
    section.define(*keys);
  const SinkType* type = read_type(section);
  read_delivery(section, config);
  if (type != nullptr) {
    config.type = type->name;
    section.define(type->keys);
    read_body(section, *type, config);
    read_batch(section, *type, config);
    config.sink = type->parse({section, config, databases});
  } else {
    config.body_is_default = false;  // Spares the jobs that use it a second, misleading error.
  }
  read_batch_wait(section, config);
  read_after(section, config);
  read_latest(section, config);
  if (type != nullptr) section.refuse_unknown_keys();
  return config;
}

// Gives what reads the section again, with the values that its secrets have by then.
std::function<std::shared_ptr<const Sink>()> rereader_of(const std::string& name, const Section& section,
                                                         const std::vector<pg::Database>& databases) {
  const Reading& first = section.reading();
  std::map<std::string, std::shared_ptr<SecretSource>> sources;
  for (const auto& source : first.changing_sources) sources[source->identity] = source;
  for (const auto& [identity, source] : first.sources) {
    if (source && !source->can_change()) sources[identity] = source;
  }
  return [name, databases, sources, table = section.table(), subject = section.subject(), vars = first.vars,
          folder = first.secrets_folder, secrets = first.secrets, run = first.run_command] {
    Problems problems;
    Reading reading{problems, folder, {}, secrets, vars, true, run, sources};
    Section again(table, subject, reading);
    const SinkConfig config = parse_keys(name, again, databases);
    for (const Problem& problem : problems.all()) {
      if (problem.severity != Problem::Severity::error) continue;
      throw Error(
          redact("its secret's present value cannot be used: " +
                 problem.message.substr(problem.message.starts_with(subject) ? subject.size() + 2 : 0)));
    }
    return config.sink;
  };
}

}  // namespace

SinkConfig parse_sink(const std::string& name, Section& section, const std::vector<pg::Database>& databases) {
  std::vector<std::shared_ptr<SecretSource>>& changing = section.reading().changing_sources;
  changing.clear();
  SinkConfig config = parse_keys(name, section, databases);
  if (config.sink && !changing.empty())
    config.sink = renewing_sink(config, config.sink, changing, rereader_of(name, section, databases));
  return config;
}

Json sink_schema() {
  Json::Array by_type;
  for (const SinkType& type : sink_types()) {
    SettingKeys keys = type_key();
    const auto add = [&](const SettingKeys& more) { keys.insert(keys.end(), more.begin(), more.end()); };
    add(type.keys);
    if (type.format) add(body_keys());
    add(common_sink_keys());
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
