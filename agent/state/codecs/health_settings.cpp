#include "agent/state/codecs/health_settings.hpp"

#include <algorithm>

namespace rowcall::state {

HealthSettings HealthSettings::of(const JobConfig& job) {
  HealthSettings settings{!job.tables.empty(),
                          job.interval,
                          job.schedule,
                          job.timezone,
                          job.database ? job.database->timeout : Duration(0),
                          job.max_backlog};
  settings.max_lag = job.max_lag;
  for (const auto& sink : job.sinks) {
    settings.sinks.push_back({sink->name, sink->block_on_failure, sink->has_rules_table(),
                              static_cast<std::int64_t>(sink->concurrency),
                              sink->takes_batch ? static_cast<std::int64_t>(sink->batch) : 0,
                              sink->gap.has_value()});
  }
  return settings;
}

HealthSettings HealthSettings::decode(std::string_view text) {
  const Json saved = Json::parse(text);
  HealthSettings settings{.has_tables = saved.at("has_tables").as_bool(),
                          .interval = Duration(saved.at("interval").as_int().value_or(0)),
                          .timezone = saved.at("timezone").as_string(),
                          .timeout = Duration(saved.at("timeout").as_int().value_or(0)),
                          .max_backlog = saved.at("max_backlog").as_int().value_or(INT64_MAX)};
  if (const Json& schedule = saved.at("schedule"); !schedule.is_null())
    settings.schedule = Cron::parse(schedule.as_string());
  // Format 7 has none of the members that are read in this way.
  const auto number_in = [](const Json& object, const char* name) {
    const Json* member = object.find(name);
    return member != nullptr ? member->as_int() : std::nullopt;
  };
  if (const auto max_lag = number_in(saved, "max_lag")) settings.max_lag = Duration(*max_lag);
  for (const Json& sink : saved.at("sinks").items()) {
    settings.sinks.push_back({sink.at("name").as_string(), sink.at("blocks_on_failure").as_bool(),
                              sink.at("has_rules_table").as_bool(),
                              number_in(sink, "concurrency").value_or(1),
                              number_in(sink, "batch").value_or(0), number_in(sink, "has_rate") == 1});
  }
  return settings;
}

std::string HealthSettings::encode() const {
  Json::Array list;
  for (const Sink& sink : sinks) {
    list.emplace_back(Json::Object{{"name", sink.name},
                                   {"blocks_on_failure", sink.blocks_on_failure},
                                   {"has_rules_table", sink.has_rules_table},
                                   {"concurrency", sink.concurrency},
                                   {"batch", sink.batch},
                                   {"has_rate", std::int64_t{sink.has_rate ? 1 : 0}}});
  }
  return Json(Json::Object{{"has_tables", has_tables},
                           {"interval", std::int64_t{interval.count()}},
                           {"schedule", schedule ? Json(schedule->text()) : Json()},
                           {"timezone", timezone},
                           {"timeout", std::int64_t{timeout.count()}},
                           {"max_backlog", max_backlog},
                           {"max_lag", max_lag ? Json(std::int64_t{max_lag->count()}) : Json()},
                           {"sinks", Json(std::move(list))}})
      .dump();
}

const HealthSettings::Sink* HealthSettings::find_sink(std::string_view name) const {
  const auto found = std::ranges::find(sinks, name, &Sink::name);
  return found != sinks.end() ? &*found : nullptr;
}

}  // namespace rowcall::state
