#include "agent/http/metrics.hpp"

#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>

#include "agent/health/diagnosis.hpp"
#include "core/version.hpp"

namespace rowcall::http {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

Labels with(Labels labels, std::string name, std::string value) {
  labels.push_back({std::move(name), std::move(value)});
  return labels;
}

double seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

class Metrics {
 public:
  // A name that ends in _total is a counter, and any other a gauge.
  template <typename Number>
  void add(std::string_view suffix, const char* help, const Labels& labels, Number value) {
    prometheus::ClientMetric& metric =
        family(std::string("rowcall_").append(suffix), help).metric.emplace_back();
    metric.label = labels;
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  void add_states(std::string_view suffix, const char* help, const Labels& labels, const std::string& current,
                  const std::vector<std::string_view>& states) {
    for (const auto state : states)
      add(suffix, help, with(labels, "state", std::string(state)), current == state);
  }

  void add_delays(std::string_view suffix, const char* help, const Labels& labels, const state::Pace& pace) {
    prometheus::MetricFamily& histograms = family(std::string("rowcall_").append(suffix), help);
    histograms.type = prometheus::MetricType::Histogram;
    prometheus::ClientMetric& metric = histograms.metric.emplace_back();
    metric.label = labels;
    metric.histogram.sample_sum = seconds(pace.sum_of_delays);
    const auto& bounds = state::Pace::delay_bounds;
    for (std::size_t at = 0; at < pace.delays.size(); ++at) {
      metric.histogram.sample_count += pace.delays.at(at);
      metric.histogram.bucket.push_back(
          {metric.histogram.sample_count,
           at < bounds.size() ? seconds(Duration(bounds.at(at))) : std::numeric_limits<double>::infinity()});
    }
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  prometheus::MetricFamily& family(const std::string& name, const char* help) {
    const auto found = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
    if (found != families_.end()) return *found;
    const auto type =
        name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    return families_.emplace_back(prometheus::MetricFamily{name, help, type});
  }

  std::vector<prometheus::MetricFamily> families_;
};

void add_sink(Metrics& metrics, const Labels& labels, const state::SinkReport& sink) {
  metrics.add_states("sink_state", "1 for the state that the sink is in.", labels, sink.state,
                     {"ok", "unreachable", "blocked", "paused", "removed"});
  for (const auto& [outcome, count] : {std::pair{"delivered", sink.total.delivered},
                                       {"failed", sink.total.failed},
                                       {"skipped", sink.total.skipped}}) {
    metrics.add("runs_total", "Runs that have ended, by outcome.", with(labels, "outcome", outcome), count);
  }
  metrics.add_delays("delivery_seconds", "The time from finding an event to delivering it.", labels,
                     sink.pace);
  metrics.add("pending_runs", "Runs that are queued, in flight or waiting for another try.", labels,
              sink.pending);
  metrics.add("failed_runs", "Failed runs that wait to be retried or discarded.", labels, sink.failed);
  metrics.add("oldest_pending_age_seconds", "How long the oldest pending run has waited; 0 with none.",
              labels, seconds(std::max(now() - sink.oldest_pending.value_or(Time::max()), Duration(0))));
}

void add_polls(Metrics& metrics, const Labels& labels, const state::Health& health, std::optional<Time> due) {
  if (!health.last_poll || !due) return;
  metrics.add("last_poll_timestamp_seconds", "When the last good poll ended.", labels,
              seconds(health.last_poll->time_since_epoch()));
  metrics.add("next_poll_timestamp_seconds", "When the poll after the last good one is due.", labels,
              seconds(due->time_since_epoch()));
  metrics.add("poll_duration_seconds", "How long the last good poll took.", labels,
              seconds(health.poll_time));
  metrics.add("oldest_transaction_age_seconds",
              "How long the oldest open transaction had been seen at that poll.", labels,
              seconds(*health.last_poll - health.oldest_since.value_or(*health.last_poll)));
}

void add_job(Metrics& metrics, const Labels& labels, const state::JobReport& job) {
  metrics.add_states("job_state", "1 for the state that the job is in.", labels, name_of(job.state),
                     {state::job_state_names.begin(), state::job_state_names.end()});
  metrics.add("job_healthy", "1 if the job has no problem.", labels, job.is_healthy());
  metrics.add("events_total", "Events that have been queued for the job's sinks.", labels, job.events);
  metrics.add("filtered_rows_total",
              "Changes that the job's events, changed, ignore or when kept from firing.", labels,
              job.filtered);
  metrics.add("lag_seconds", "How far behind the table the job's slowest sink is.", labels, seconds(job.lag));
  metrics.add("backlog_bytes", "Size of the undelivered events.", labels, job.backlog_bytes);
  metrics.add("timers", "Events that are debouncing, delayed or not yet due.", labels, job.timers);
  for (const auto& table : job.tables) {
    const Labels of_table = with(labels, "table", table.name);
    metrics.add("late_rows_total", "Rows that were committed behind the cursor, and caught.", of_table,
                table.late_rows);
    metrics.add("rows_below_cursor_total", "Rows that appeared below the cursor, and were delivered late.",
                of_table, table.rows_below_cursor);
    metrics.add("null_cursor_rows", "Rows that are not read, since their cursor is NULL.", of_table,
                table.null_cursor_rows);
    metrics.add("future_rows", "Rows dated in the future, and held until then.", of_table, table.future_rows);
    if (table.capture_log_bytes)
      metrics.add("capture_log_bytes", "The size of the trigger's log at the last poll.", of_table,
                  *table.capture_log_bytes);
    if (!table.last_sweep) continue;
    metrics.add("last_sweep_timestamp_seconds", "When the table's last whole sweep ended.", of_table,
                seconds(table.last_sweep->ended.time_since_epoch()));
    metrics.add("sweep_duration_seconds", "How long that sweep took, with its pauses.", of_table,
                seconds(table.last_sweep->took));
  }
  for (const auto& sink : job.sinks) add_sink(metrics, with(labels, "sink", sink.name), sink);
}

}  // namespace

std::string metrics_text(const std::vector<state::JobReport>& jobs,
                         const std::vector<state::JobReport>& alerts) {
  Metrics metrics;
  metrics.add("build_info", "The version of rowcall.", {{"version", std::string(version())}}, 1);
  for (const auto& job : jobs) {
    // Prometheus keeps the label `job` for the scrape's own name.
    const Labels labels{{"rowcall_job", job.name}};
    add_job(metrics, labels, job);
    if (job.state == state::JobState::removed) continue;
    metrics.add("max_backlog_bytes", "The backlog at which polling waits.", labels,
                job.standing.settings.max_backlog);
    add_polls(metrics, labels, job.health, health::next_poll_due(job));
  }
  std::int64_t undelivered = 0;
  for (const auto& queue : alerts) undelivered += queue.pending + queue.failed;
  metrics.add("undelivered_alerts", "Alerts that wait for their sink, or have failed.", {}, undelivered);
  return metrics.text();
}

}  // namespace rowcall::http
