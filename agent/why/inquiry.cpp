#include "agent/why/inquiry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <set>
#include <tuple>
#include <utility>

#include "agent/health/diagnosis.hpp"
#include "agent/pipeline/typed_key.hpp"
#include "core/event/key_text.hpp"
#include "cursor/catalog/present_tables.hpp"
#include "cursor/catalog/row_condition.hpp"
#include "cursor/lookup/rows.hpp"

namespace rowcall::why {
namespace {

// Each takes several statements.
constexpr std::size_t most_tables_asked = 200;
constexpr std::size_t most_runs_of_a_kind = 20;

// What one table and the state have of the key.
struct Lead {
  std::string table;
  std::optional<RowFacts> found;
  std::optional<Error> failure;
  std::vector<state::RunReport> runs;

  bool knows_key() const { return !runs.empty() || (found && (found->row || !found->trace.changes.empty())); }
};

class Inquiry {
 public:
  Inquiry(state::Store& store, const JobConfig& job, const Question& question)
      : store_(store), job_(job), question_(question), connection_(*job.database) {
    if (const auto saved = store.find_job(job.name))
      job_store_ = store.open_job(saved->id, state::Store::Role::guest);
  }

  std::vector<TableSpec> tables() {
    const std::optional<TableSpec>& wanted = question_.table;
    if (wanted && !wanted->pattern) return {*wanted};
    std::vector<TableSpec> present = present_tables(connection_, job_.tables);
    std::erase_if(present, [&](const TableSpec& table) { return wanted && table.entry != wanted->entry; });
    if (present.empty()) throw Error("no table matches the job's `table`");
    return present;
  }

  Lead follow(const TableSpec& table) {
    Lead lead{table.text()};
    std::set<std::string> spellings{question_.key};
    try {
      const RowFacts& found = lead.found.emplace(read(table));
      if (found.row) spellings = {key_value(Json::parse(*found.row), found.origin.key).text()};
      if (!found.row && !found.trace.key.empty())
        spellings.insert(fmt::format("{}", fmt::join(found.trace.key, ",")));
    } catch (const BadKeyText&) {
      throw;
    } catch (const Error& failure) {
      lead.failure = failure;
    }
    // A job with one table has no runs of another, whatever that was called.
    std::vector<std::string> names;
    if (job_store_ && (job_.tables.size() > 1 || has_patterns(job_.tables))) {
      names = job_store_->former_names_of(lead.table);
      names.push_back(lead.table);
    }
    for (auto key = spellings.begin(); key != spellings.end() && lead.runs.empty(); ++key)
      lead.runs = runs_of(*key, names);
    return lead;
  }

  std::vector<state::RunReport> runs_of(const std::string& key, std::vector<std::string> tables) {
    std::vector<state::RunReport> runs =
        store_.reports().runs({.job = job_.name,
                               .key = key,
                               .limit = most_runs_of_a_kind,
                               .with_outside_words = question_.may_see_rows,
                               .agent_is_running = question_.agent_is_running,
                               .tables = std::move(tables)});
    std::ranges::stable_sort(runs, {}, &state::RunReport::found);
    return runs;
  }

 private:
  RowFacts read(const TableSpec& table) {
    const TableShape shape = describe_table(connection_, table);
    RowFacts facts{table, origin_of(table, shape), shape.timezone};
    Json key = typed_key(question_.key, table, shape);
    if (std::optional<FoundRow> row = find_typed_row(connection_, table, shape, key)) {
      key = Json::parse(key_object(row->row, facts.origin.key).value());
      facts.row = std::move(row->row);
      facts.passes_where = row->passes_where;
    }
    if (!facts.passes_where && question_.may_see_rows) facts.where_values = where_values(table, shape, key);

    // Most of a pattern's tables lack the key, and only a delete could still be found there.
    if (!facts.row && table.is_match && !table.follows_rows()) return facts;
    const std::optional<std::int64_t> id = job_store_ ? job_store_->table_id(table.text()) : std::nullopt;
    // A table that a pattern finds after its first listing is read from its first row.
    if (table.is_match && job_store_ &&
        std::ranges::any_of(job_store_->listed_patterns(),
                            [&](const auto& each) { return each.matches(table.name); }))
      facts.table.start = {Start::Kind::beginning};
    if (!id) return facts;
    const std::unique_ptr<CursorStore> saved = job_store_->open_table(*id);
    std::optional<std::int64_t> no_budget;
    // A poll that commits meanwhile may leave the spans or the copy ahead of the progress that was read.
    for (int tries = 1;; ++tries) {
      constexpr int most_tries = 5;
      const std::int64_t revision = saved->load().revision;
      const auto is_final = [&] { return tries == most_tries || saved->load().revision == revision; };
      try {
        facts.trace =
            sources_.open(table, *saved)->trace(connection_, {Stopwatch::now(), no_budget}, key.dump());
        if (facts.trace.stage == RowTrace::Stage::taken || is_final()) return facts;
      } catch (const Damaged&) {
        if (is_final()) throw;
      }
    }
  }

  // `where` may name columns that the job does not read. One that it excludes stays unread.
  Json::Object where_values(const TableSpec& table, TableShape shape, const Json& key) {
    const std::vector<std::string> named = columns_named_in(table.where, names_of(shape.all_columns));
    shape.columns = shape.all_columns;
    std::erase_if(shape.columns, [&](const Column& column) {
      return std::ranges::count(named, column.name.name()) == 0 ||
             std::ranges::count(shape.excluded, column.name.name()) > 0;
    });
    const std::optional<FoundRow> row =
        shape.columns.empty() ? std::nullopt : find_row(connection_, table, shape, key);
    return row ? Json::parse(row->row).members() : Json::Object();
  }

  state::Store& store_;
  const JobConfig& job_;
  const Question& question_;
  pg::Connection connection_;
  Sources sources_;
  std::unique_ptr<state::JobStore> job_store_;  // Null if the state does not know the job.
};

// Gives one lead, or the several that have the key, or just the names of too many tables.
std::vector<Lead> leads_of(Inquiry& inquiry, const Question& question) {
  std::vector<TableSpec> tables;
  try {
    tables = inquiry.tables();
  } catch (const Error& failure) {
    return {{.failure = failure, .runs = inquiry.runs_of(question.key, {})}};
  }
  std::vector<Lead> leads;
  std::optional<BadKeyText> misfit;
  for (const TableSpec& table : tables) {
    try {
      leads.push_back(tables.size() > most_tables_asked ? Lead{table.text()} : inquiry.follow(table));
    } catch (const BadKeyText& failure) {
      misfit = failure;
    }
  }
  if (leads.empty()) throw BadKeyText(misfit.value());
  if (tables.size() > most_tables_asked) return leads;
  if (std::ranges::any_of(leads, &Lead::knows_key)) {
    std::erase_if(leads, [](const Lead& lead) { return !lead.knows_key(); });
    return leads;
  }
  const auto unread = std::ranges::find_if(leads, [](const Lead& lead) { return lead.failure.has_value(); });
  Lead lead = std::move(unread != leads.end() ? *unread : leads[0]);
  if (leads.size() > 1 && !lead.failure) lead.table.clear();
  return {std::move(lead)};
}

// The store tells only how old its oldest run is, which says nothing while none has had to go.
Time history_from(const Config& config, const state::HistoryReport& history, Time time) {
  const Time oldest = history.since.value_or(Time::max());
  return history.bytes * 2 < config.history ? std::min(oldest, time - config.retention) : oldest;
}

void drop_row_values(Answer& answer) {
  answer.reason.in_full = {};
  for (Reason& note : answer.notes) note.in_full = {};
  answer.condition.clear();
  answer.values.clear();
}

Json or_null(const std::string& text) {
  return text.empty() ? Json() : Json(redact(text));
}

}  // namespace

std::string Report::values_text() const {
  std::string text;
  for (const auto& [column, value] : answer.values)
    text += fmt::format("{}{} = {}", text.empty() ? "" : ", ", column, value.dump());
  return text;
}

Json::Object Report::to_json() const {
  Json::Array notes;
  for (const Reason& note : answer.notes) notes.push_back(or_null(note.reveal()));
  return {{"job", job},
          {"table", or_null(table)},
          {"key", key},
          {"answer", std::string(name_of(answer.kind))},
          {"reason", or_null(answer.reason.reveal())},
          {"hint", or_null(answer.hint)},
          {"notes", std::move(notes)},
          {"condition", or_null(answer.condition)},
          {"values", answer.values.empty() ? Json() : Json(answer.values)},
          {"tables", Json::Array(tables.begin(), tables.end())},
          {"runs", state::runs_json(runs)}};
}

Report inquire(const Config& config, state::Store& store, const JobConfig& job, const Question& question) {
  Inquiry inquiry(store, job, question);
  std::vector<Lead> leads = leads_of(inquiry, question);
  const Time time = now();
  std::vector<state::JobReport> reports = store.reports().jobs(config);
  Facts facts{.job = job,
              .report = std::move(*std::ranges::find(reports, job.name, &state::JobReport::name)),
              .agent_is_running = question.agent_is_running,
              .time = time,
              .history_from = history_from(config, store.reports().history(), time)};
  facts.report.problems = health::problems_of(facts.report, time);
  if (leads.size() == 1) {
    facts.table = leads[0].table;
    facts.runs = std::move(leads[0].runs);
    facts.found = std::move(leads[0].found);
    facts.failure = std::move(leads[0].failure);
  } else {
    for (const Lead& lead : leads) facts.tables.push_back(lead.table);
  }
  Report report{job.name,  question.key, facts.table, facts.tables, answer_for(facts, question.key),
                facts.runs};
  if (!question.may_see_rows) drop_row_values(report.answer);
  return report;
}

}  // namespace rowcall::why
