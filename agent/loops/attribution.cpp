#include "agent/loops/attribution.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "agent/loops/guarded_tables.hpp"
#include "agent/loops/row_digest.hpp"

namespace rowcall::loops {
namespace {

constexpr std::size_t longest_trace = 10'000;

// Past 2^31 transactions, the 32 bits of an xmin no longer name one. The status of a future id is an error.
constexpr pg::Literal committed_sql = R"(::int8[]) id,
  CAST(pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())::text AS int8) horizon
WHERE CASE WHEN horizon - id BETWEEN 1 AND 2147483647
      THEN pg_catalog.pg_xact_status(id::text::xid8) = 'committed' END)";

}  // namespace

Attribution::Attribution(RunningJob& job, std::size_t table, const TableShape& shape,
                         const std::vector<Change>& changes)
    : job_(job),
      spec_(job.config->tables[table]),
      key_(names_of(shape.key)),
      writes_(job.state, job.ids.tables[table]) {
  std::map<std::size_t, Trace> traces;
  if (writes_.has_any()) {
    const state::Transaction snapshot(job.state, state::Transaction::Mode::read);
    has_deletions_ = writes_.has_deletions();
    for (std::size_t place = 0; place < changes.size(); ++place) {
      if (Trace found = trace(changes[place]); !found.empty()) traces.emplace(place, std::move(found));
    }
  }
  if (!traces.empty()) drop_unconfirmed(traces, shape.oid);
  for (const auto& [place, found] : traces) verdicts_.emplace(place, verdict_on(found));
}

// The agent's writes that make up the whole change; none if there is any doubt.
Attribution::Trace Attribution::trace(const Change& change) {
  if (!has_deletions_ && !writes_.find(change.xmin)) return {};
  std::string key = change.plain_key;
  try {
    if (key.empty()) key = entity_of(Json::parse(change.row), key_);
  } catch (const Error&) {
    // A row nested too deeply to be read.
    return {};
  }
  const auto deleter = has_deletions_ ? writes_.deleter_of(key) : std::nullopt;
  if (deleter) keys_with_deletions_.push_back(key);
  if (!change.fault.empty()) return {};
  const bool is_gone = change.kind == EventKind::remove && !change.by_filter;
  return follow(is_gone ? deleter.value_or(0) : change.xmin, key, change);
}

// Goes back from version to version, until it meets the row as the job last saw it, or someone else's write.
Attribution::Trace Attribution::follow(std::uint32_t xmin, const std::string& key, const Change& change) {
  const std::string& old_row = change.kind == EventKind::remove ? change.row : change.old_row;
  const std::string last_seen = old_row.empty() ? "" : digest_of(old_row);
  for (Trace trace; trace.size() < longest_trace;) {
    std::optional<state::OwnWrite> write = writes_.find(xmin);
    if (!write) break;
    const std::optional<state::WrittenRow> row = writes_.row(xmin, key);
    if (!row && !write->complete) break;
    trace.push_back(std::move(*write));

    const state::WrittenRow before = row.value_or(state::WrittenRow());
    if (before.earlier == last_seen) return trace;
    // To a job without a copy, an update that moves the cursor looks like an insert.
    if (!spec_.keeps_copy && writes_.was_cause(key, before.earlier)) return trace;
    xmin = before.earlier_xmin;
  }
  return {};
}

// A write is saved before its commit, which may never have come, or been undone by a restore.
void Attribution::drop_unconfirmed(std::map<std::size_t, Trace>& traces, std::int64_t oid) const {
  std::set<std::int64_t> unsure;
  for (const auto& [place, trace] : traces) {
    for (const state::OwnWrite& write : trace) unsure.insert(write.xid);
  }
  std::string ids;
  for (const std::int64_t id : unsure) ids += fmt::format("{}{}", ids.empty() ? '{' : ',', id);

  const DatabaseAccess::Lease connection(*job_.database, DatabaseAccess::Lease::For::poll);
  const std::string era = era_of(*connection, spec_, oid);
  const auto committed =
      pg::read(*connection, pg::Sql("SELECT id FROM unnest(") << pg::Param{ids + '}'} << committed_sql);
  for (int row = 0; row < committed.size(); ++row) unsure.erase(committed.integer(row, 0));
  std::erase_if(traces, [&](const auto& entry) {
    return std::ranges::any_of(entry.second, [&](const state::OwnWrite& write) {
      return write.era != era || unsure.contains(write.xid);
    });
  });
}

// Of the writes that should fire the job, the one with the shortest chain counts.
Attribution::Verdict Attribution::verdict_on(const Trace& trace) const {
  Verdict verdict{.is_echo = true};
  for (const state::OwnWrite& write : trace) {
    if (std::ranges::count(write.chain, job_.config->name) > 0) continue;
    if (verdict.is_echo || write.chain.size() < verdict.chain.size()) verdict = {false, write.chain};
  }
  return verdict;
}

// Once the job has seen the row go or come back, a later delete is another one.
void Attribution::settle() {
  for (const std::string& key : keys_with_deletions_) writes_.forget_deletions_of(key);
}

std::string why_chain_stops(const std::vector<std::string>& chain) {
  std::string jobs;
  for (const std::string& job : chain) jobs += (jobs.empty() ? "" : " > ") + job;
  return fmt::format("a chain of writes stops after {} levels: {}", most_levels, jobs);
}

}  // namespace rowcall::loops
