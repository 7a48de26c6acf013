#include "cursor/progress.hpp"

#include <fmt/format.h>

#include <concepts>
#include <sstream>

#include "core/event/json.hpp"
#include "core/event/json_text.hpp"

namespace rowcall {
namespace {

template <typename Record, typename Type>
concept Is = std::same_as<std::remove_const_t<Record>, Type>;

// An enum is saved as a boolean for each value but its default. Where several are true, the last counts.
template <typename Enum>
struct Flag {
  Enum& field;
  Enum value;
};

// The names are part of the state's format. One that is absent there keeps its default.
#define SAVED(Type, ...)                               \
  void each_field(Is<Type> auto& record, auto visit) { \
    __VA_ARGS__;                                       \
  }
#define FIELD(name) visit(#name, record.name)
#define FIELD_AS(saved_name, name) visit(saved_name, record.name)
#define FLAG(saved_name, name, value) \
  visit(saved_name,                   \
        Flag<std::remove_reference_t<decltype((record.name))>>{record.name, decltype(record.name)::value})

SAVED(Position, FIELD(values), FIELD(before))
SAVED(OpenTransaction, FIELD(id), FIELD(pid), FIELD(since))
SAVED(Watermarks::Floor, FIELD(transaction), FIELD(value))
SAVED(Watermarks::StandbyFloor, FIELD(xmax), FIELD(value))
SAVED(Watermarks::PastTop, FIELD(clock), FIELD(value))
SAVED(Watermarks::TopWriters, FIELD(ids), FIELD(xmax))
SAVED(Watermarks, FIELD(top), FIELD(top_writers), FIELD(safe), FIELD(floors),
      FIELD_AS("holds", standby_floors), FIELD(past_tops), FIELD_AS("owed", reread_from))
SAVED(TableIdentity, FIELD(database_setting), FIELD(database), FIELD(system), FIELD(table), FIELD(cursor),
      FIELD(cursor_type), FIELD(key), FIELD(database_oid), FIELD(table_oid), FIELD(files),
      FIELD(has_unique_index))
SAVED(Naming, FIELD(then), FIELD(now))
SAVED(NumberedColumns, FIELD(table), FIELD(numbering), FIELD(numbers), FIELD(names), FIELD(lacked))
SAVED(ColumnHistory, FIELD(last_seen), FIELD(former), FIELD(namings))
SAVED(Uncommitted, FIELD(xmax), FIELD(open))
SAVED(CursorProgress, FIELD(unread), FIELD(writes_at_last_reread), FIELD(base),
      FIELD_AS("ledger", watermarks), FIELD_AS("order", spans.order), FIELD_AS("types", spans.types),
      FIELD_AS("hashed", spans.hashed), FIELD_AS("by_content", spans.by_content),
      FIELD_AS("oldest", spans.oldest), FIELD_AS("frontier", spans.frontier),
      FLAG("base_is_history", base_is, ties_listed), FLAG("priming", base_is, listing_ties),
      FLAG("base_skips_ahead", base_is, skips_ahead), FIELD(future_rows), FIELD(null_rows))
SAVED(CountedWrites, FIELD(inserts), FIELD(updates))
SAVED(SweepStart, FIELD(counted), FIELD(time), FIELD(snapshot), FIELD(write_count), FIELD(writers),
      FIELD(hidden_from), FIELD(storage))
#define SWEEP_RECORD                                                                  \
  FIELD_AS("swept", record.ended), FIELD_AS("last_start", record.last),               \
      FIELD_AS("present_start", record.present), FIELD_AS("horizon", record.horizon), \
      FIELD_AS("content_compared", record.content_compared), FIELD_AS("overdue_at", record.overdue_at)
SAVED(UnsweptSince, FIELD(start), FIELD(highest_key), FIELD(counted))
SAVED(UntoldRows, FIELD(count), FIELD(cursor), FIELD(lowest), FIELD(highest), FIELD(first_writer))
SAVED(FoldedProgress, FIELD(lowest), FIELD(gap), FIELD(gap_end), FIELD(gap_is_blocked), FIELD(rows_listed),
      FIELD(resume), FIELD(rows_left), SWEEP_RECORD, FIELD(highest_key), FIELD(next_highest_key),
      FIELD(gap_since), FIELD(counted_until), FIELD(awaits_count), FIELD(highest_folded_key))
SAVED(CopyStart, FIELD(writers), FIELD(highest_key), FIELD(top), FIELD(clock), FIELD(trusts_clock),
      FIELD(counted))
SAVED(Glimpse, FIELD(oid), FIELD(is_empty), FIELD(files), FIELD(counted))
SAVED(AwaitedTable, FIELD(name), FIELD(database), FIELD(system), FIELD(writers), FIELD(clock), FIELD(glimpse))
SAVED(StartRecord, FIELD(time), FIELD(xmax), FIELD(table_oid), FIELD(column), FIELD(upto))
SAVED(FirstRead, FIELD(cursor), FIELD(top))
SAVED(FormerSpans, FIELD(order), FIELD(types), FIELD(hashed), FIELD(oldest), FIELD(folded))
SAVED(OldRowsProgress, FIELD(former), FIELD(writers), FIELD(unwritten_upto))
SAVED(FirstValue, FIELD(json), FIELD(is_guess))
SAVED(RowMigration::Added, FIELD(name), FIELD(first_value), FIELD(may_be_heir))
SAVED(RowMigration::Retyped, FIELD(name), FIELD(former_type))
SAVED(RowMigration::Respelled, FIELD(name), FIELD(respelling))
SAVED(RowMigration, FIELD(namings), FIELD(moved), FIELD(added), FIELD(retyped), FIELD(respells_money),
      FIELD(later_writers), FIELD(rewriters), FIELD(respelled))
SAVED(CopyProgress, FIELD(is_renewal), FIELD(rows_copied), FIELD(rows_expected), FIELD(lc_monetary),
      FIELD(migration), FIELD(former_key), FIELD(former_key_types), FIELD(unswept), FIELD(columns),
      FIELD(refreshing_columns), FIELD(where), FIELD(where_is_mixed), FLAG("building", stage, building),
      FLAG("from_spans", stage, from_spans), FLAG("retiring", retirement, due),
      FLAG("listing_spans", retirement, listing), FLAG("last_sweep", retirement, last_sweep), FIELD(start),
      FIELD(fires_above), FIELD_AS("unsettled_after", spans_from), FIELD(next_span), FIELD(resume),
      FIELD(sweep_where), FLAG("settling", pass, deletes), SWEEP_RECORD, FIELD(last_bucket),
      FIELD(column_types), FIELD(definitions), FIELD(key_types))
SAVED(SpanSweepProgress, FIELD(key_types), FIELD(baseline_from), FIELD(baseline_next),
      FLAG("has_key_spans", keys, listed), FLAG("listing_keys", keys, listing), FIELD(baseline_is_blocked),
      FIELD(old_keys_upto), FIELD(last_listed_key), FIELD(resume), SWEEP_RECORD, FIELD(folded))
SAVED(LateRows, FIELD_AS("late_rows", late), FIELD_AS("rows_below_cursor", below_cursor), FIELD(cause),
      FIELD(cure), FIELD(explained))
SAVED(Storage, FIELD(system), FIELD(table_oid), FIELD(sequence_file))
SAVED(SequenceEvidence, FIELD(storage), FIELD(reused_after), FIELD(reused_upto),
      FLAG("is_elsewhere", verdict, elsewhere), FLAG("set_back", verdict, set_back))
SAVED(ServerLife, FIELD(started), FIELD(timeline), FIELD(recovered_to), FIELD(stats_reset))
SAVED(RowSighting, FIELD(hash), FIELD(xmin), FIELD(birthmarks), FIELD(traits))
SAVED(Witness, FIELD(position), FIELD(rows), FIELD(lowest), FIELD(frontier), FIELD(wal), FIELD(was_read),
      FIELD(first_hash), FIELD(latest), FIELD(horizon), FIELD(is_gone))
SAVED(ServerHistory, FIELD(is_known), FIELD(system), FIELD(xmax), FIELD(wal), FIELD(timeline),
      FIELD(last_started), FIELD(primary), FIELD(witnesses), FIELD(first_row), FIELD(hashed),
      FIELD(hashed_types), FIELD(hashed_columns), FIELD(witnesses_read), FIELD(reset_to), FIELD(doubted_from))
SAVED(LogMark, FIELD(snapshot), FIELD(life), FIELD(clock), FIELD(restored_upto))
SAVED(LogWindow, FIELD(from), FIELD(to), FIELD(first), FIELD(last), FIELD(read_upto), FIELD(entries_read),
      FIELD(is_open), FIELD(is_skipped), FIELD(is_restored))
SAVED(TablePart, FIELD(oid), FIELD(name), FIELD(file), FIELD(row_trigger), FIELD(truncate_trigger),
      FIELD(is_empty), FIELD(is_gone), FIELD(has_unexplained_file))
SAVED(LoggedColumn, FIELD(name), FIELD(is_read), FIELD(type), FIELD(collation), FIELD(is_integer))
SAVED(CaptureProgress, FIELD(job), FIELD(log), FIELD(log_identity), FIELD(log_numbering), FIELD(log_bytes),
      FIELD(mark), FIELD(window), FIELD(parts), FIELD(newest_writers), FIELD(read_upto_key),
      FIELD(read_by_key), FIELD(gap), FIELD(columns), FIELD(key), FIELD(is_dropped), FIELD(has_ended))
SAVED(SweptPartition, FIELD(oid), FIELD(swept_below))
SAVED(Partitions, FIELD(detached), FIELD(attached), FIELD(swept_below))
SAVED(Progress, FIELD_AS("source", identity), FIELD(partitions), FIELD(doubted_columns), FIELD(is_starting),
      FIELD(cursor), FIELD(copy), FIELD(sweep), FIELD(late), FIELD(server), FIELD(evidence), FIELD(awaited),
      FIELD(columns), FIELD(unfollowed), FIELD(old_rows), FIELD(first_read), FIELD(capture), FIELD(started),
      FIELD(untold))

#undef SWEEP_RECORD
#undef SAVED
#undef FIELD
#undef FIELD_AS
#undef FLAG

template <typename T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;
template <typename T>
concept Maybe =
    std::same_as<T, std::optional<typename T::value_type>> || std::same_as<T, Boxed<typename T::value_type>>;

template <typename T>
concept AnyFlag = requires(T flag) {
  flag.field == flag.value;
};

// An optional is a list of at most one, since optionals nest. Every field's default is its type's.
template <typename T>
void append_json(std::string& out, const T& value) {
  if constexpr (std::same_as<T, Time>) {
    out += std::to_string(value.time_since_epoch().count());
  } else if constexpr (std::same_as<T, bool> || AnyFlag<T>) {
    out += "true";
  } else if constexpr (std::integral<T>) {
    out += std::to_string(value);
  } else if constexpr (std::same_as<T, std::string>) {
    append_json_escaped(out += '"', value);
    out += '"';
  } else if constexpr (Maybe<T>) {
    out += '[';
    if (value) append_json(out, *value);
    out += ']';
  } else if constexpr (List<T>) {
    out += '[';
    for (const auto& item : value) append_json(out.back() == '[' ? out : out += ',', item);
    out += ']';
  } else {
    out += '{';
    each_field(value, [&]<typename Field>(const char* name, const Field& field) {
      if constexpr (AnyFlag<Field>) {
        if (field.field != field.value) return;
      } else if (field == Field()) {
        return;
      }
      append_json(out.append(out.back() == '{' ? "\"" : ",\"").append(name).append("\":"), field);
    });
    out += '}';
  }
}

template <typename T>
void from_json(const Json& json, T& value) {
  if constexpr (std::same_as<T, Time>) {
    value = Time(Duration(json.as_int().value()));
  } else if constexpr (AnyFlag<T>) {
    if (json.as_bool()) value.field = value.value;
  } else if constexpr (List<T>) {
    for (const Json& item : json.items()) from_json(item, value.emplace_back());
  } else if constexpr (Maybe<T>) {
    for (const Json& item : json.items()) from_json(item, value.emplace(typename T::value_type()));
  } else if constexpr (std::same_as<T, bool>) {
    value = json.as_bool();
  } else if constexpr (std::integral<T>) {
    value = json.as_int().value();
  } else if constexpr (std::same_as<T, std::string>) {
    value = json.as_string();
  } else {
    each_field(value, [&](const char* name, auto&& field) {
      if (const Json* member = json.find(name)) from_json(*member, field);
    });
  }
}

// Up to format 5, it is the system, the table, with a cursor the timeline, and the sequence's file, between
// spaces. The system may be empty, and the file absent.
void read_storage(const Json* text, Progress& progress) {
  if (text == nullptr || text->as_string().empty()) return;
  std::istringstream fields{std::string(text->as_string())};
  Storage& storage = progress.evidence.storage.emplace();
  std::getline(fields, storage.system, ' ') >> storage.table_oid;
  std::int64_t timeline = 0;
  if (progress.cursor) fields >> timeline;
  fields >> storage.sequence_file;
  if (!progress.server.is_known) progress.server.timeline = timeline;
}

// Up to format 5, the late rows and the evidence were inside the cursor's progress and the sweep's.
void read_moved_fields(const Json& json, Progress& progress) {
  if (const Json* sweep = json.find("sweep")) {
    from_json(*sweep, progress.late);
    read_storage(sweep->find("incarnation"), progress);
  }
  // A job that had both keys and a copy was on its way from one to the other. The keys know all that has
  // fired.
  Boxed<CopyProgress>& copy = progress.copy;
  if (copy && !copy->spans_from && progress.sweep.keys != SpanSweepProgress::Keys::none &&
      copy->retirement == CopyProgress::Retirement::none)
    copy->retirement = CopyProgress::Retirement::listing;
  if (!progress.cursor) return;
  const Json& cursor = json.find("cursor")->items()[0];
  from_json(cursor, progress.late);
  if (const Json* evidence = cursor.find("lineage")) {
    from_json(*evidence, progress.evidence);
    read_storage(evidence->find("identity"), progress);
  }
  // A job that was gaining a copy noted no start, and dropped its spans as it copied their rows.
  if (!progress.copy_follows_spans() || progress.copy->start) return;
  progress.copy->stage = CopyProgress::Stage::from_spans;
  progress.copy->next_span = progress.cursor->spans.oldest;
}

}  // namespace

bool Progress::copy_follows_spans() const {
  if (!copy || !copy->spans_from || copy->retirement != CopyProgress::Retirement::none) return false;
  return cursor ? !cursor->spans.by_content && !cursor->spans.order.empty()
                : sweep.keys != SpanSweepProgress::Keys::none;
}

SourceStatus Progress::status() const {
  SourceStatus status{.table = identity.table,
                      .key = identity.key,
                      .late_rows = late.late,
                      .rows_below_cursor = late.below_cursor,
                      .below_cursor_cause = late.cause,
                      .below_cursor_cure = late.cure,
                      .doubted_from = server.doubted_from};
  if (copy) status.copy_swept = copy->record.ended;
  // An older release saved no start.
  if (const SweepRecord& whole = whole_sweeps(); whole.ended != Time() && whole.last.time != Time())
    status.last_sweep = {whole.ended, std::max(whole.ended - whole.last.time, Duration(0))};
  status.sweep_overdue_at = sweeps().overdue_at;
  if (copy && copy->stage != CopyProgress::Stage::built)
    status.copying = {copy->rows_copied, std::max(copy->rows_copied, copy->rows_expected)};
  if (capture) {
    status.capture_log_bytes = capture->log_bytes;
    status.capture_log = capture->log;
    status.has_log_to_read = !capture->log.empty() && !capture->has_ended;
    if (!capture->gap.empty()) {
      status.doubt = {fmt::format("changes of {} may have been missed: {}", identity.table, capture->gap),
                      "`rowcall reset JOB --accept` accepts that"};
    }
  }
  if (untold.count > 0) {
    status.doubt = {fmt::format("{} of the older rows of {} cannot be told from new ones, and did not fire",
                                untold.count, identity.table),
                    fmt::format("`rowcall replay JOB --where` sends them, given {}; then, or to do without "
                                "them, run `rowcall reset JOB --accept`",
                                untold.condition())};
  }
  if (!doubted_columns.empty()) {
    status.doubt = {
        fmt::format(
            R"(a dump or a rewrite hides whether the new column "{}" of {} came with its value or was filled, which has fired no updates)",
            fmt::join(doubted_columns, R"(" or ")"), identity.table),
        "`rowcall replay JOB` sends the rows; then, or to do without them, run `rowcall reset JOB --accept`"};
  }
  if (server.doubted_from) {
    status.doubt = {fmt::format("the newest row of {} changed across a restart of the server: by an edit, or "
                                "by a restore that has given its place to a new row",
                                identity.table),
                    fmt::format("after a restore, `rowcall reset JOB --to {}` loses no row; otherwise run "
                                "`rowcall reset JOB --accept`",
                                *server.doubted_from)};
  }
  if (!cursor) return status;
  status.base = cursor->base;
  status.cursor = cursor->spans.frontier.first_value();
  status.top = cursor->watermarks.top;
  status.future_rows = cursor->future_rows;
  status.null_cursor_rows = cursor->null_rows;
  if (!copy) status.swept_from = (sweep.folded ? sweep.folded->floor() : cursor->spans.oldest).first_value();
  status.is_listing_old_rows = sweep.folded && sweep.folded->gap && !sweep.folded->gap_is_blocked;
  return status;
}

std::string Progress::encode() const {
  std::string text;
  append_json(text, *this);
  return text;
}

Progress Progress::decode(const std::string& text) {
  Progress progress;
  try {
    const Json json = Json::parse(text);
    from_json(json, progress);
    read_moved_fields(json, progress);
    if (NumberedColumns& seen = progress.columns.last_seen;
        seen.names.empty() && progress.copy && !progress.copy->columns.empty())
      seen = {.table = progress.identity.table, .names = progress.copy->columns};
  } catch (const std::exception& failure) {
    throw Damaged(failure.what());
  }
  return progress;
}

}  // namespace rowcall
