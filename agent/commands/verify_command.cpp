#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "agent/commands/state_options.hpp"
#include "agent/mirrors/changes_under_way.hpp"
#include "agent/pipeline/conditions.hpp"
#include "agent/pipeline/related.hpp"
#include "core/event/key_text.hpp"
#include "core/text.hpp"
#include "cursor/catalog/present_tables.hpp"
#include "sinks/sql/target_ties.hpp"

namespace rowcall {
namespace {

std::vector<const SinkConfig*> mirrors_to_verify(const JobConfig& job,
                                                 const std::optional<std::string>& wanted) {
  std::vector<const SinkConfig*> mirrors;
  std::vector<std::string> names;
  for (const auto& sink : job.sinks) {
    if (!sink->is_mirror() || job.tables.empty()) continue;
    names.push_back(sink->name);
    if (sink->name == wanted.value_or(sink->name)) mirrors.push_back(sink.get());
  }
  if (names.empty()) {
    throw ExitError(Exit::usage, fmt::format("job \"{}\" has no mirror", job.name),
                    "verify compares a table with the target of an sql sink's `mirror`");
  }
  if (mirrors.empty()) {
    throw ExitError(Exit::usage, fmt::format(R"(job "{}" has no mirror "{}")", job.name, wanted.value_or("")),
                    "it has " + quoted_list(names, "and"));
  }
  return mirrors;
}

// Numbers go by their values.
void sort_by_key(std::vector<RowDifference>& differences, const std::vector<std::string>& key) {
  std::vector<std::pair<std::pair<std::size_t, std::string>, RowDifference>> sorted;
  for (RowDifference& difference : differences) {
    std::string text = key_in_text(difference.key, key);
    const std::size_t digits = text.starts_with('"') ? 0 : text.size();
    sorted.emplace_back(std::pair(digits, std::move(text)), std::move(difference));
  }
  std::ranges::sort(
      sorted, {}, [](const auto& entry) -> const auto& { return entry.first; });
  std::ranges::transform(sorted, differences.begin(), [](auto& entry) { return std::move(entry.second); });
}

// Verifies the tables of one mirror.
class Verifier {
 public:
  Verifier(const Config& config, state::Store& store, std::shared_ptr<const JobConfig> job,
           const SinkConfig& sink, bool repairs)
      : config_(config),
        store_(store),
        job_(std::move(job)),
        sink_(sink),
        repairs_(repairs),
        destination_(*sink.sink->writes_to()),
        mirror_jobs_(config,
                     [](const pg::Database& each) { return std::make_shared<DatabaseAccess>(each); }) {}

  // False if the mirror differs. Throws Error.
  bool verify(pg::Connection& source, const TableSpec& table) {
    const pg::QualifiedName target = sink_.sink->mirror_of(table.name).value();
    const bool is_shared = has_several_sources(target);
    TableComparison comparison(source, table, destination_, target, is_shared);
    std::vector<RowDifference> differences;
    while (comparison.has_more()) std::ranges::move(comparison.next_range(), std::back_inserter(differences));
    const auto origin = std::make_shared<const Origin>(origin_of(table, comparison.shape()));
    const auto skipped =
        static_cast<std::int64_t>(std::erase_if(differences, [&](const RowDifference& difference) {
          return is_skipped(source, origin, difference);
        }));
    const MirroredTable mirrored{job_, &sink_, table};
    ChangesUnderWay under_way(config_, store_, mirrored, comparison);
    const auto unlike = std::ssize(differences);
    under_way.drop_from(differences);

    const auto lasting = std::ssize(differences);
    fmt::print(
        "{} in {} (sink \"{}\"): {} compared, {}{}{}{}\n", table.name.text(), target.text(), sink_.name,
        count_of(comparison.rows(), "row"),
        lasting == 0 ? "all equal" : count_of(lasting, "key") + (lasting == 1 ? " differs" : " differ"),
        unlike == lasting ? ""
                          : fmt::format(", apart from {} on the way", count_of(unlike - lasting, "change")),
        skipped == 0 ? "" : fmt::format("; `when` leaves out {}", count_of(skipped, "row")),
        is_shared ? "; the target has other sources too, so no row counts as extra" : "");
    const std::vector<std::string> key = names_of(comparison.shape().key);
    sort_by_key(differences, key);
    for (const RowDifference& difference : differences) {
      constexpr std::array kinds{"missing", "differs", "extra"};
      fmt::print("  {:8} {}\n", kinds.at(static_cast<std::size_t>(difference.kind)),
                 log::printable(key_in_text(difference.key, key)));
    }
    if (lasting > 0 && repairs_) repair(table, differences);
    has_idle_job_ |= lasting > 0 && !under_way.are_possible();
    return lasting == 0;
  }

  // A difference was found while the job was not being polled.
  bool has_idle_job() const { return has_idle_job_; }

 private:
  // Whether the job's or the sink's `when` would skip a refill of the row.
  bool is_skipped(pg::Connection& source, const std::shared_ptr<const Origin>& origin,
                  const RowDifference& difference) const {
    if (difference.source_row.empty() || (!job_->when && !sink_.when)) return false;
    Event event{.source = EventSource::refill, .time = now(), .origin = origin, .row = difference.source_row};
    if (judge(*job_, event).kind == Judgement::Kind::when_is_false) return true;
    if (!sink_.when) return false;
    if (!job_->related.empty()) {
      const RelatedRows related = read_related(source, *job_, event);
      if (!std::holds_alternative<std::string>(related)) return false;
      event.related = std::get<std::string>(related);
    }
    try {
      Scope scope(event, job_->name);
      return !sink_.when->holds(scope);
    } catch (const Error&) {
      return false;  // Its run has failed.
    }
  }

  bool has_several_sources(const pg::QualifiedName& target) {
    const std::int64_t oid = sql::MirrorTarget::describe(destination_, target).oid;
    pg::Transaction transaction(destination_, pg::Access::read);
    const auto ties = sql::TargetTies::read(transaction, oid, false);
    transaction.commit();
    return mirror_jobs_.tables_mirrored_into(destination_.database(), ties.name, ties.is_visible).size() > 1;
  }

  void repair(const TableSpec& table, const std::vector<RowDifference>& differences) {
    std::vector<std::string> keys;
    for (const RowDifference& difference : differences) {
      if (difference.kind != RowDifference::Kind::extra || job_->events.contains(EventKind::remove))
        keys.push_back(difference.key);
    }
    store_.commands().refill(job_->name, sink_.name, table.name.text(), keys);
    fmt::print(
        "  {} queued{}\n", count_of(std::ssize(keys), "row"),
        keys.size() < differences.size() ? "; the extra rows stay, since the job sends no deletes" : "");
  }

  const Config& config_;
  state::Store& store_;
  const std::shared_ptr<const JobConfig> job_;
  const SinkConfig& sink_;
  const bool repairs_;
  pg::Connection destination_;
  MirrorJobs mirror_jobs_;
  bool has_idle_job_ = false;
};

}  // namespace

Exit verify_command(const Arguments& arguments) {
  const Config config = arguments.config();
  const auto job = job_named(config, arguments.operands[0]);
  const std::vector<const SinkConfig*> mirrors = mirrors_to_verify(*job, arguments.value("sink"));
  const bool repairs = arguments.has("repair");
  const auto store = repairs ? state::Store::open_configured(config) : state::Store::inspect(config);
  pg::Connection source(*job->database);
  const std::vector<TableSpec> tables =
      chosen_tables(*job, present_tables(source, job->tables), arguments.value("table"));
  if (tables.empty()) throw Error(fmt::format("no table matches what job \"{}\" names", job->name));
  bool is_equal = true;
  bool is_idle = false;
  for (const SinkConfig* sink : mirrors) {
    Verifier verifier(config, *store, job, *sink, repairs);
    for (const TableSpec& table : tables) {
      try {
        is_equal &= verifier.verify(source, table);
      } catch (const Error& failure) {
        const auto* of_server = dynamic_cast<const pg::Failure*>(&failure);
        if (of_server != nullptr && of_server->kind() == pg::Failure::Kind::unreachable) throw;
        is_equal = false;
        fmt::print(stderr, "cannot verify {} for sink \"{}\": {}\n  hint: {}\n", table.name.text(),
                   sink->name, failure.reveal(),
                   failure.hint().empty() ? "run `rowcall check`" : failure.hint());
      }
    }
    is_idle |= verifier.has_idle_job();
  }
  const std::optional<state::SavedJob> saved = store->find_job(job->name);
  if (is_idle) {
    log::write(log::Level::info, {job->name},
               "the job is not being polled, so changes that it has yet to deliver count too",
               repairs ? "the queued rows go when it runs again" : "");
  } else if (!is_equal && saved && saved->catching_up) {
    log::write(log::Level::info, {job->name},
               "the job is still catching up, so rows that it has yet to read may count too");
  }
  return is_equal ? Exit::ok : Exit::failed;
}

}  // namespace rowcall
