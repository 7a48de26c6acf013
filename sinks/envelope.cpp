#include "sinks/envelope.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/event/json_text.hpp"
#include "core/percent.hpp"
#include "core/pg/identifier.hpp"
#include "core/version.hpp"

namespace rowcall {
namespace {

bool is_about_a_row(const Event& event) {
  return event.kind == EventKind::insert || event.kind == EventKind::update ||
         event.kind == EventKind::remove;
}

// An attribute of a CloudEvent may hold no control character.
bool has_control_character(std::string_view text) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    if (byte < ' ' || byte == 0x7f) return true;
    if (byte == 0xc2 && at + 1 < text.size() && static_cast<unsigned char>(text[at + 1]) < 0xa0) return true;
  }
  return false;
}

Json key_columns(Scope& scope) {
  Json::Object key;
  for (const std::string& column : scope.event().origin->key)
    key.emplace_back(column, scope.member(scope.trigger_data_part(), column).value_or(Json()));
  return key;
}

std::string subject_of(Scope& scope) {
  const Event& event = scope.event();
  if (!is_about_a_row(event) || event.origin->key.empty()) return {};
  std::string key = key_value(key_columns(scope), event.origin->key).text();
  if (!has_control_character(key)) return key;
  std::string encoded;
  append_percent_encoded(encoded, key);
  return encoded;
}

// $Event.data, cut from the text of $Event, for which the rows need not be parsed.
void append_data(std::string& out, Scope& scope) {
  std::string event;
  scope.append_event(event);
  std::string_view members = std::string_view(event).substr(1);
  for (JsonMember member; !(member = take_json_member(members)).name.empty();) {
    if (member.name == R"("data")") out += member.value;
  }
}

std::string cloud_event(Scope& scope) {
  const Event& event = scope.event();
  std::string text = R"({"specversion":"1.0","id":")" + event.id.text() + R"(","source":"/rowcall/)";
  append_percent_encoded(text, scope.job());
  if (!event.origin->table.empty()) append_percent_encoded(text += '/', event.origin->table);
  text.append(R"(","type":"rowcall.)").append(name_of(event.kind)).append("\"");
  if (const std::string subject = subject_of(scope); !subject.empty())
    append_json_string(text += R"(,"subject":)", subject);
  text.append(R"(,"time":")").append(format_time(event.time));
  append_data(text += R"(","datacontenttype":"application/json","data":)", scope);
  return text += '}';
}

std::string_view debezium_operation(const Event& event) {
  if (!is_about_a_row(event))
    throw Error(fmt::format("Debezium's format has no form for the event \"{}\"", name_of(event.kind)));
  if (event.kind != EventKind::insert) return event.kind == EventKind::update ? "u" : "d";
  const bool is_read_again = event.source == EventSource::replay || event.source == EventSource::refill;
  return event.was_there_at_start || is_read_again ? "r" : "c";
}

std::string debezium_event(Scope& scope) {
  const Event& event = scope.event();
  const std::string_view operation = debezium_operation(event);
  std::string_view before = operation == "d" ? scope.trigger_data_text() : "null";
  if (operation == "u" && !event.old_row.empty()) before = event.old_row;
  const auto table = pg::QualifiedName::try_parse(event.origin->table);
  return fmt::format(
      R"({{"before":{0},"after":{1},"source":{{"version":"{2}","connector":"postgresql","name":{3},)"
      R"("ts_ms":{4},"snapshot":"{5}","db":{10},"schema":{6},"table":{7},"txId":{11},)"
      R"("id":"{8}"}},"op":"{9}","ts_ms":{4}}})",
      before, operation == "d" ? "null" : scope.trigger_data_text(), version(),
      Json(std::string(scope.job())).dump(), event.time.time_since_epoch().count(), operation == "r",
      (table && table->schema ? Json(table->schema->name()) : Json()).dump(),
      (table ? Json(table->name.name()) : Json()).dump(), event.id.text(), operation,
      (scope.database().empty() ? Json() : Json(std::string(scope.database()))).dump(),
      event.transaction.empty() ? "null" : Json::parse(event.transaction).at("id").dump());
}

}  // namespace

Body body_of(Envelope envelope, BodyFormat format) {
  if (envelope == Envelope::debezium) return {debezium_event, format, std::string_view()};
  const std::string_view type =
      format == BodyFormat::json ? "application/cloudevents+json; charset=utf-8" : "";
  return {cloud_event, format, type};
}

std::string debezium_key(Scope& scope) {
  return scope.event().origin->key.empty() ? std::string() : key_columns(scope).dump();
}

}  // namespace rowcall
