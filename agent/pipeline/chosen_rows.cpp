#include "agent/pipeline/chosen_rows.hpp"

#include "agent/pipeline/conditions.hpp"
#include "agent/pipeline/event_columns.hpp"

namespace rowcall {
namespace {

// Polls may follow each other with no gap at all. The rows are then read once more just before their tries.
constexpr int most_conflicts = 6;

}  // namespace

ChosenRowsReader::ChosenRowsReader(const JobConfig& job, state::JobStore& store, DatabaseAccess& database,
                                   TableSpec table, std::int64_t table_id)
    : job_(job),
      store_(store),
      database_(database),
      table_(std::move(table)),
      table_id_(table_id),
      cursor_store_(store.open_table(table_id)),
      source_(database.sources().open(table_, *cursor_store_)) {}

PollRequest ChosenRowsReader::request() {
  return {.due = Stopwatch::now(),
          .budget = no_budget_,
          .sweep_every = job_.sweep_every(table_),
          .with_xmin = table_.keeps_copy && store_.has_own_writes(table_id_),
          .take_turn = [](const std::string& /*server*/, const LockCost& /*cost*/) {}};
}

ChosenRows ChosenRowsReader::read(pg::Connection& connection, const RowChoice& choice) {
  revision_ = cursor_store_->load().revision;
  ChosenRows chosen = source_->read_chosen(connection, request(), choice);
  origin_ = std::make_shared<const Origin>(origin_of(table_, *source_->shape()));
  return chosen;
}

std::optional<Event> ChosenRowsReader::event_of(Change change, EventSource source,
                                                const std::vector<std::string>& sinks) const {
  Event event = event_for(job_, std::move(change), origin_, now());
  event.source = source;
  event.only_sinks = sinks;
  const Judgement::Kind judged = judge(job_, event).kind;
  event.unjudged = judged == Judgement::Kind::when_failed;
  if (judged != Judgement::Kind::fires && !event.unjudged) return std::nullopt;
  return event;
}

state::Appended ChosenRowsReader::save(Batch batch, std::vector<Event> events, state::Append to_save,
                                       const AddRelated& add_related) {
  const TableShape& shape = *source_->shape();
  const Time time = now();
  std::vector<Arrival> arrivals;
  to_save.table = table_id_;
  if (batch.checkpoint) {
    const loops::Attribution attribution =
        loops::attribute({job_.name, table_, shape, table_id_, store_, database_}, batch.changes);
    to_save.checkpoint = &*batch.checkpoint;
    to_save.settled_deletions = attribution.settled_deletions;
    to_save.quiet = refill_rows(std::move(batch.quiet));
    PollArrivals(job_, table_, false)
        .of_page(shape, std::move(batch.changes), attribution, time, to_save,
                 [&](Arrival&& arrival) { arrivals.push_back(std::move(arrival)); });
  }
  for (Event& event : events) arrivals.push_back({std::move(event), Arrival::Stage::log});
  return *take_in(store_, job_, time, std::move(arrivals), std::move(to_save), shape.timezone, add_related,
                  [&](Event& event) { follow_renames(event, *shape.history); });
}

std::optional<state::Appended> ChosenRowsReader::commit(Batch batch, std::vector<Event> events,
                                                        state::Append to_save,
                                                        const AddRelated& add_related) {
  const bool gives_up = conflicts_ >= most_conflicts;
  if (gives_up) {
    for (Event& event : events) event.may_be_stale = true;
  } else if (table_.follows_rows() && !events.empty()) {
    to_save.revision = revision_;
  }
  try {
    const state::Appended appended =
        save(gives_up ? Batch() : std::move(batch), std::move(events), std::move(to_save), add_related);
    conflicts_ = std::max(conflicts_ - 1, 0);
    return appended;
  } catch (const state::Superseded&) {
    if (gives_up || cursor_store_->load().revision == revision_) throw;
    ++conflicts_;
    return std::nullopt;
  }
}

}  // namespace rowcall
