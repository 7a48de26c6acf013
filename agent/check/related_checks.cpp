#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "agent/check/checks.hpp"
#include "agent/pipeline/related_sql.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

std::vector<std::string> query_names(const JobConfig& job) {
  std::vector<std::string> names(job.related.size());
  std::ranges::transform(job.related, names.begin(), &RelatedQuery::name);
  return names;
}

// An empty name stands for $Related as a whole.
bool has_query(const JobConfig& job, const std::string& name) {
  return name.empty() ? !job.related.empty() : std::ranges::count(job.related, name, &RelatedQuery::name) > 0;
}

void report_missing_query(const Config& config, const JobConfig& job, const SinkConfig& sink,
                          const std::string& name, const Place& place, Findings& findings) {
  const std::string message = fmt::format("sink \"{}\" uses $Related{}{}, which this job does not have",
                                          sink.name, name.empty() ? "" : ".", name);
  std::string hint = did_you_mean(name, query_names(job));
  if (hint.empty())
    hint = fmt::format("add related.{} = \"SELECT ...\" to the job", name.empty() ? "NAME" : name);
  // A sink that serves several jobs may be written to do without it.
  const bool another_job_has_it = std::ranges::any_of(config.jobs, [&](const auto& other) {
    return other->find_sink(sink.name) != nullptr && has_query(*other, name);
  });
  if (another_job_has_it) return findings.warn(job, place, message, hint);
  findings.error(job, place, message, hint);
}

std::string hint_for_plan(const pg::Failure& failure) {
  if (failure.is(pg::Cause::untyped_parameter)) return "give the value a type, as in {{ name }}::text";
  if (failure.is(pg::Cause::unsupported, pg::Cause::read_only)) return "a related query can only read";
  if (failure.reveal().find("row-level security") != std::string::npos)
    return "set allow_row_security = true to accept the rows that the policies show";
  if (failure.is(pg::Cause::no_right)) return "grant this role the right to use what is named";
  return failure.hint();
}

void check_result_columns(const JobConfig& job, const RelatedQuery& query,
                          const std::vector<std::string>& columns, Findings& findings) {
  std::set<std::string> seen;
  for (const std::string& column : columns) {
    if (column != "?column?" && seen.insert(column).second) continue;
    findings.warn(job, query.place,
                  column == "?column?"
                      ? fmt::format("related.{}: a column has no name", query.name)
                      : fmt::format("related.{}: two columns are named \"{}\"", query.name, column),
                  "name it with AS");
  }
  if (!columns.empty())
    findings.note(job, fmt::format("$Related.{} has {}", query.name, quoted_list(columns, "and")));
}

}  // namespace

void check_related_names(const Config& config, const JobConfig& job, Findings& findings) {
  for (const auto& sink : job.sinks) {
    std::set<std::pair<std::string, int>> seen;
    for (const NameUse& use : sink->names) {
      const std::optional<std::string> name = related_name_in(use.name);
      if (name && !has_query(job, *name) && seen.emplace(*name, use.place.line).second)
        report_missing_query(config, job, *sink, *name, use.place, findings);
    }
  }
}

void check_related_queries(pg::Connection& connection, const JobConfig& job, Findings& findings) {
  for (const RelatedQuery& query : job.related) {
    try {
      check_result_columns(job, query, plan_related(connection, job, query), findings);
    } catch (const pg::Failure& failure) {
      findings.error(job, query.place, fmt::format("related.{}: {}", query.name, failure.reveal()),
                     hint_for_plan(failure));
    }
  }
}

}  // namespace rowcall
