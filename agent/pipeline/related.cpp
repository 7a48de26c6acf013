#include "agent/pipeline/related.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "agent/pipeline/related_join.hpp"
#include "agent/pipeline/statement_size.hpp"
#include "core/settings/units.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

constexpr std::size_t related_bytes_per_read = std::size_t{16} << 20;
// Fewer queries are planned in less time than it takes to find out whether they can be joined.
constexpr std::size_t least_worth_a_join = 50;

Error about(const RelatedQuery& query, const Error& cause) {
  return Error(fmt::format("related.{}: ", query.name) + cause.reason(), cause.hint());
}

// Whether other values would have fared no better: the connection, the server's resources or a right.
bool is_beyond_values(const pg::Failure& failure) {
  using enum pg::Cause;
  return failure.kind() == pg::Failure::Kind::unreachable || failure.kind() == pg::Failure::Kind::lost ||
         failure.is_servers_trouble() || failure.is(none, no_right, conflict);
}

// The queries of some events, each distinct one once. A query's result is an error only if the query has
// failed in a statement of its own, although the server could plan it.
class RelatedBatch {
 public:
  RelatedBatch(pg::Connection& connection, const JobConfig& job, const LastRead& last_read)
      : connection_(connection), job_(job), last_read_(last_read) {}

  std::size_t queries() const { return results_.size(); }

  void add(const Event& event) {
    Scope scope(event, job_.name);
    std::vector<BoundQuery> queries;
    for (const RelatedQuery& query : job_.related) {
      queries.push_back({&query});
      try {
        for (const Expression& expression : query.values)
          queries.back().values.push_back(expression.text(scope));
      } catch (const Error& error) {
        events_.emplace_back(about(query, error));
        return;
      }
    }
    Queries own;
    for (BoundQuery& bound : queries) own.push_back(&results_.try_emplace(std::move(bound)).first->first);
    events_.emplace_back(std::move(own));
  }

  // The join may be null.
  void run(const RelatedJoin* join) {
    Queries all;
    for (const auto& [bound, result] : results_) all.push_back(&bound);
    try {
      if (join != nullptr && !all.empty()) return keep(all, read(join->rows_sql(all)));
    } catch (const pg::Failure& failure) {
      if (failure.is(pg::Cause::locked)) throw;
    }
    for (std::span rest(all); !rest.empty();) {
      const auto some = rest.first(std::min(rest.size(), StatementSize::most_written_out));
      run(some);
      rest = rest.subspan(some.size());
    }
  }

  // Whether results were left to be read alone, since each had only its share of the limits.
  bool was_crowded() const {
    return std::ranges::any_of(results_, [](const auto& each) { return !each.second; });
  }

  std::optional<RelatedJoin> plan_join() const {
    const auto sample =
        std::ranges::find_if(events_, [](const auto& each) { return std::holds_alternative<Queries>(each); });
    return sample == events_.end() ? std::nullopt
                                   : RelatedJoin::plan(connection_, job_, std::get<Queries>(*sample));
  }

  std::size_t events() const { return events_.size(); }

  RelatedRows rows_of(std::size_t event) {
    if (const Error* error = std::get_if<Error>(&events_[event])) return *error;
    std::string json;
    for (const BoundQuery* bound : std::get<Queries>(events_[event])) {
      // A large result is read only now, so that there are never many of them in memory.
      const std::optional<RelatedRows>& result = results_.at(*bound);
      if (!result) run({&bound, 1});
      if (const Error* error = std::get_if<Error>(&*result)) return about(*bound->query, *error);
      json.append(json.empty() ? "{\"" : ",\"").append(bound->query->name).append("\":[");
      json.append(std::get<std::string>(*result)).push_back(']');
    }
    json += '}';
    return json;
  }

 private:
  using Queries = std::vector<const BoundQuery*>;

  pg::Rows read(const pg::Sql& statement) {
    return read_without_lag(connection_, last_read_, statement,
                            {.access = related_access(job_), .is_large = true});
  }

  // The server does not say which query has made a statement fail, so they are halved until it is alone.
  void run(std::span<const BoundQuery* const> queries, bool is_second_try = false) {
    try {
      return keep(queries, read(related_rows_sql(queries)));
    } catch (const pg::Failure& failure) {
      if (failure.is(pg::Cause::locked)) throw;
      const bool timed_out = failure.is(pg::Cause::timeout);
      if (timed_out || (failure.kind() == pg::Failure::Kind::refused && !is_planned_)) require_plans();
      if (is_beyond_values(failure)) throw Error("related: " + failure.reason(), failure.hint());
      // A lock that ended just before the plan was made may have caused a time-out.
      if (queries.size() == 1 && (!timed_out || is_second_try)) {
        results_.at(*queries[0]) = Error(failure.reason(), failure.hint());
        return;
      }
    }
    if (queries.size() == 1) return run(queries, true);
    run(queries.first(queries.size() / 2));
    run(queries.subspan(queries.size() / 2));
  }

  // A query that is wrong, or whose table is locked, cannot even be planned.
  void require_plans() {
    for (const RelatedQuery& query : job_.related) {
      try {
        plan_related(connection_, job_, query);
      } catch (const pg::Failure& failure) {
        throw Error(about(query, failure).reason(),
                    failure.hint().empty() ? "the job's events wait until this query works" : failure.hint());
      }
    }
    is_planned_ = true;
  }

  void keep(std::span<const BoundQuery* const> queries, const pg::Rows& rows) {
    for (int row = 0; row < rows.size(); ++row) {
      const BoundQuery* bound = queries[rows.integer(row, 0)];
      if (!rows.is_null(row, 1)) {
        results_.at(*bound) = on_one_line(rows.text(row, 1));
      } else if (queries.size() == 1) {
        results_.at(*bound) = Error(fmt::format("the result is larger than the limit of {} rows or {}",
                                                most_related_rows, format_size(most_related_bytes)),
                                    "select fewer columns, or add a LIMIT");
      }
    }
  }

  pg::Connection& connection_;
  const JobConfig& job_;
  const LastRead& last_read_;
  std::map<BoundQuery, std::optional<RelatedRows>> results_;  // Nothing while it is still to be read.
  std::vector<std::variant<Queries, Error>> events_;
  bool is_planned_ = false;
};

}  // namespace

std::vector<RelatedRows> read_related(pg::Connection& connection, const JobConfig& job,
                                      std::span<const Event* const> events, LastRead last_read) {
  if (!last_read && !job.tables.empty() && !events.empty())
    last_read = last_saved_read(job.tables.front(), events.back()->origin->table);
  std::vector<RelatedRows> results;
  std::size_t bytes = 0;
  StatementSize size;
  std::optional<RelatedJoin> join;
  bool has_asked_for_join = false;
  while (results.size() < events.size()) {
    RelatedBatch batch(connection, job, last_read);
    for (std::size_t next = results.size(); next < events.size() && batch.queries() < size.queries(); ++next)
      batch.add(*events[next]);
    const auto began = Stopwatch::now();
    batch.run(join ? &*join : nullptr);
    if (batch.queries() > 0) size.note_statement(Stopwatch::now() - began);
    if (batch.was_crowded()) size.keep_small();
    // Events with equal values share a query, so the rest may need few.
    const std::size_t queries_left =
        (events.size() - results.size() - batch.events()) * batch.queries() / batch.events();
    if (queries_left >= least_worth_a_join && !std::exchange(has_asked_for_join, true)) {
      join = batch.plan_join();
      if (join) size.use_join();
    }
    for (std::size_t index = 0; index < batch.events(); ++index) {
      if (const auto* json = std::get_if<std::string>(&results.emplace_back(batch.rows_of(index))))
        bytes += json->size();
      if (bytes >= related_bytes_per_read) return results;
    }
  }
  return results;
}

RelatedRows read_related(pg::Connection& connection, const JobConfig& job, const Event& event) {
  return std::move(read_related(connection, job, std::array{&event}).front());
}

}  // namespace rowcall
