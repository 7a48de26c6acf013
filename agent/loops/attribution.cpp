#include "agent/loops/attribution.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "agent/loops/guarded_tables.hpp"
#include "agent/loops/row_digest.hpp"
#include "cursor/lookup/era.hpp"

namespace rowcall::loops {
namespace {

constexpr std::size_t longest_trace = 10'000;

// Past 2^31 transactions, the 32 bits of an xmin no longer name one. The status of a future id is an error.
constexpr pg::Literal committed_sql = R"(::int8[]) id,
  CAST(pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())::text AS int8) horizon
WHERE CASE WHEN horizon - id BETWEEN 1 AND 2147483647
      THEN pg_catalog.pg_xact_status(id::text::xid8) = 'committed' END)";

// The agent's writes that make up one change, the latest first.
using Trace = std::vector<state::OwnWrite>;
using Traces = std::map<std::size_t, Trace>;

std::string key_of(const Change& change, const std::vector<std::string>& columns) {
  return change.plain_key.empty() ? entity_of(Json::parse(change.row), columns) : change.plain_key;
}

// Goes back from version to version, for all changes at once, until it meets each row as the job last saw it
// or someone else's write. Gives the traces that got to the former.
Traces trace_back(const PolledTable& table, const std::vector<Change>& changes,
                  std::map<std::size_t, state::RowVersion> open) {
  Traces partial;
  Traces whole;
  std::map<std::size_t, std::string> last_seen;
  for (std::size_t depth = 0; depth < longest_trace && !open.empty(); ++depth) {
    std::vector<state::RowVersion> versions;
    versions.reserve(open.size());
    for (const auto& [index, version] : open) versions.push_back(version);
    auto writers = table.store.writers_of(table.id, versions);
    auto writer = writers.begin();
    for (auto& [index, version] : std::exchange(open, {})) {
      std::optional<state::FoundWrite>& found = *writer++;
      if (!found || (!found->row && !found->write.complete)) continue;
      const Change& change = changes[index];
      const std::string& old_row = change.kind == EventKind::remove ? change.row : change.old_row;
      if (depth == 0 && !old_row.empty()) last_seen[index] = digest_of(old_row);
      partial[index].push_back(std::move(found->write));

      const state::WrittenRow before = found->row.value_or(state::WrittenRow());
      // To a job without a copy, an update that moves the cursor looks like an insert.
      if (before.earlier == last_seen[index] || (!table.spec.keeps_copy && found->earlier_was_cause)) {
        whole.insert(partial.extract(index));
      } else {
        open[index] = {std::move(version.key), before.earlier_xmin};
      }
    }
  }
  return whole;
}

// A logged change is one write, and has its transaction's id.
Traces traces_by_id(const PolledTable& table, const std::vector<Change>& changes) {
  std::map<std::uint32_t, std::size_t> places;
  std::vector<state::RowVersion> ids;
  for (const Change& change : changes) {
    if (places.emplace(change.xmin, ids.size()).second) ids.push_back({"", change.xmin});
  }
  const auto writers = table.store.writers_of(table.id, ids);
  Traces traces;
  for (std::size_t index = 0; index < changes.size(); ++index) {
    const std::optional<state::FoundWrite>& found = writers[places[changes[index].xmin]];
    if (found && !changes[index].transaction.empty()) traces[index] = {found->write};
  }
  return traces;
}

// A write is saved before its commit, which may never have come, or been undone by a restore.
void drop_unconfirmed(Traces& traces, const PolledTable& table) {
  std::set<std::int64_t> unsure;
  for (const auto& [index, trace] : traces) {
    for (const state::OwnWrite& write : trace) unsure.insert(write.xid);
  }
  std::string ids;
  for (const std::int64_t id : unsure) ids += fmt::format("{}{}", ids.empty() ? '{' : ',', id);

  const DatabaseAccess::Loan connection(table.database);
  const std::string era = era_of(*connection, table.spec, table.shape.oid);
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
Authorship author_of(const Trace& trace, const std::string& job) {
  Authorship author{.is_echo = true};
  for (const state::OwnWrite& write : trace) {
    if (std::ranges::count(write.chain, job) > 0) {
      author.has_come_back |= author.is_echo && write.chain.back() != job;
      continue;
    }
    if (author.is_echo || write.chain.size() < author.chain.size()) author = {false, write.chain};
  }
  return author;
}

Traces traces_by_rows(const PolledTable& table, const std::vector<Change>& changes,
                      Attribution& attribution) {
  const std::vector<std::string> columns = names_of(table.shape.key);
  std::vector<std::string> keys;
  keys.reserve(changes.size());
  for (const Change& change : changes) keys.push_back(key_of(change, columns));
  auto deleters = table.store.deleters_of(table.id, keys);
  for (const auto& [key, xmin] : deleters) attribution.settled_deletions.push_back(key);

  std::map<std::size_t, state::RowVersion> versions;
  for (std::size_t index = 0; index < changes.size(); ++index) {
    const Change& change = changes[index];
    const bool is_gone = change.kind == EventKind::remove && !change.by_filter;
    if (change.fault.empty()) versions[index] = {keys[index], is_gone ? deleters[keys[index]] : change.xmin};
  }
  return trace_back(table, changes, std::move(versions));
}

}  // namespace

Attribution attribute(const PolledTable& table, const std::vector<Change>& changes) {
  Attribution attribution;
  // Most tables are never written to by the agent, and finding their keys would be in vain.
  if (!table.store.has_own_writes(table.id)) return attribution;
  const bool are_logged =
      std::ranges::any_of(changes, [](const Change& change) { return !change.transaction.empty(); });
  Traces traces = are_logged ? traces_by_id(table, changes) : traces_by_rows(table, changes, attribution);
  if (!traces.empty()) drop_unconfirmed(traces, table);
  for (const auto& [index, trace] : traces) attribution.authors.emplace(index, author_of(trace, table.job));
  return attribution;
}

std::string why_chain_stops(const std::vector<std::string>& chain) {
  std::string jobs;
  for (const std::string& job : chain) jobs += (jobs.empty() ? "" : " > ") + job;
  return fmt::format("a chain of writes stops after {} levels: {}", most_levels, jobs);
}

}  // namespace rowcall::loops
