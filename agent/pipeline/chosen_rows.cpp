#include "agent/pipeline/chosen_rows.hpp"

#include "agent/pipeline/conditions.hpp"
#include "agent/pipeline/event_columns.hpp"
#include "cursor/read/lookup.hpp"
#include "cursor/read/sql_range_reader.hpp"

namespace rowcall {
namespace {

// Polls may follow each other with no gap at all. The rows are then read once more just before their tries.
constexpr int most_conflicts = 6;

// Rows go in the order in which the job finds them, unless the cursor may be NULL or move with an update.
Layout layout_for(const TableSpec& spec, const TableShape& shape, const pg::Sql& condition) {
  const bool by_cursor = shape.cursor && (shape.key.empty() || (!shape.cursor->nullable && !spec.keeps_copy));
  Layout layout{.order = by_cursor ? cursor_then_key(shape) : shape.key,
                .is_unique = shape.key_is_unique || shape.key.empty(),
                .filter = condition};
  if (layout.order.empty()) throw Error(spec.name.text() + " has neither a cursor nor a key to read it by");
  if (shape.key.empty()) {
    (condition.empty() ? layout.filter : layout.filter << " AND ") << shape.cursor->name << " IS NOT NULL";
    if (!shape.cursor_is_unique) layout.hashed = shape.columns;
  }
  return layout;
}

}  // namespace

ChosenRowsReader::ChosenRowsReader(const JobConfig& job, state::JobStore& store, DatabaseAccess& database,
                                   TableSpec table, std::int64_t table_id)
    : job_(job),
      store_(store),
      database_(database),
      table_(std::move(table)),
      table_id_(table_id),
      cursor_store_(store.open_table(table_id)) {}

const TableShape& ChosenRowsReader::describe(pg::Connection& connection) {
  return shape_ = describe_table(connection, table_);
}

ChosenRows ChosenRowsReader::read(pg::Connection& connection, const RowChoice& choice) {
  revision_ = cursor_store_->load().revision;
  origin_ = std::make_shared<const Origin>(origin_of(table_, shape_));
  ChosenRows chosen;
  if (!choice.keys.empty()) {
    for (FoundRow& found : find_rows(connection, table_, shape_, shape_.key, choice.keys))
      chosen.rows.push_back({.row = std::move(found.row), .exact = std::move(found.exact)});
    return chosen;
  }
  SqlRangeReader reader(connection, table_, shape_, page_size_, layout_for(table_, shape_, choice.condition));
  const Page page = reader.read(Position::decode(choice.after), {}, {}, choice.most);
  if (page.more()) chosen.next = page.position(page.size() - 1).encode();
  for (int row = 0; row < page.size(); ++row) {
    if (page.wanted(row)) chosen.rows.push_back(reader.change_for(page, row));
  }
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

std::optional<state::Appended> ChosenRowsReader::commit(Batch batch, std::vector<Event> events,
                                                        state::Append to_save,
                                                        const AddRelated& add_related) {
  const Time time = now();
  const bool gives_up = conflicts_ >= most_conflicts;
  std::vector<Arrival> arrivals;
  to_save.table = table_id_;
  if (batch.checkpoint && !gives_up) {
    const loops::Attribution attribution =
        loops::attribute({job_.name, table_, shape_, table_id_, store_, database_}, batch.changes);
    to_save.checkpoint = &*batch.checkpoint;
    to_save.settled_deletions = attribution.settled_deletions;
    arrivals = PollArrivals(job_, table_, false)
                   .of_page(shape_, std::move(batch.changes), attribution, time, to_save);
  }
  // Only a job with a copy has several events for one row.
  if (table_.keeps_copy && !gives_up && !events.empty()) to_save.revision = revision_;
  for (Event& event : events) {
    event.may_be_stale = gives_up;
    arrivals.push_back({std::move(event), Arrival::Stage::log});
  }
  try {
    const auto appended =
        take_in(store_, job_, time, std::move(arrivals), std::move(to_save), shape_.timezone, add_related,
                [&](Event& event) { follow_renames(event, *shape_.history); });
    conflicts_ = std::max(conflicts_ - 1, 0);
    return appended;
  } catch (const state::Superseded&) {
    if (gives_up || cursor_store_->load().revision == revision_) throw;
    ++conflicts_;
    return std::nullopt;
  }
}

}  // namespace rowcall
