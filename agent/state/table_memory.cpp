#include "agent/state/table_memory.hpp"

#include "agent/state/event_codec.hpp"

namespace rowcall::state {
namespace {

std::optional<Span> read_span(Sqlite::Query&& row) {
  if (!row.next()) return std::nullopt;
  return Span{Position::decode(row.view(0)), Position::decode(row.view(1)), row.integer(2) != 0,
              decode_numbers(row.view(3))};
}

}  // namespace

bool has_been_polled(Sqlite& state, std::int64_t table) {
  return state.integer("SELECT 1 FROM tables WHERE id = ? AND progress NOT NULL", table).has_value();
}

std::optional<Progress> TableMemory::load() {
  auto row = state_.query("SELECT progress, revision FROM tables WHERE id = ?", table_);
  if (!row.next()) throw Superseded();
  saved_progress_ = row.text(0);
  revision_ = row.integer(1);
  return row.is_null(0) ? std::nullopt : std::optional(Progress::decode(saved_progress_));
}

void TableMemory::save(const Progress& progress, const Origin& origin, Step step) {
  std::string text = progress.encode();
  if (text == saved_progress_ && step.is_empty()) return;

  Transaction transaction(state_);
  if (state_.execute("UPDATE tables SET progress = ?, revision = revision + 1 WHERE id = ? AND revision = ?",
                     text, table_, revision_) == 0) {
    throw Superseded();
  }
  edit_spans(step);
  edit_copy(step);
  if (!step.changes.empty()) accept(origin, step.changes);
  transaction.commit();
  ++revision_;
  saved_progress_ = std::move(text);

  if (step.must_last) state_.sync();
  if (!step.changes.empty()) accepted();
}

void TableMemory::edit_spans(const Step& step) {
  if (step.forget_spans) state_.execute("DELETE FROM spans WHERE source = ?", table_);
  for (const Position& after : step.drop_spans) {
    state_.execute("DELETE FROM spans WHERE source = ? AND after = ?", table_, Blob{after.encode()});
  }
  for (const Span& span : step.put_spans) {
    state_.execute("INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?, ?)", table_, Blob{span.after.encode()},
                   Blob{span.upto.encode()}, span.dense, Blob{encode(span.taken)});
  }
}

void TableMemory::edit_copy(const Step& step) {
  if (step.forget_copy) {
    state_.execute("DELETE FROM buckets WHERE source = ?", table_);
    state_.execute("DELETE FROM copies WHERE source = ?", table_);
  }
  for (const Position& after : step.drop_buckets) {
    state_.execute("DELETE FROM buckets WHERE source = ? AND after = ?", table_, Blob{after.encode()});
  }
  for (const Bucket& bucket : step.put_buckets) {
    state_.execute("INSERT OR REPLACE INTO buckets VALUES (?, ?, ?, ?)", table_, Blob{bucket.after.encode()},
                   Blob{bucket.upto.encode()}, bucket.id);
  }
  for (const auto& [from, to] : step.move_buckets) {
    state_.execute("UPDATE copies SET bucket = ? WHERE source = ? AND bucket = ?", to, table_, from);
  }
  for (const auto& [key, bucket] : step.move_rows) {
    state_.execute("UPDATE copies SET bucket = ? WHERE source = ? AND key = ?", bucket, table_, Blob{key});
  }
  for (const CopiedRow& row : step.put_rows) {
    state_.execute(
        "INSERT INTO copies VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET bucket = ?3, fingerprint = "
        "?4, json = ?5",
        table_, Blob{row.key}, row.bucket, row.fingerprint, Blob{row.json});
  }
  for (const std::string& key : step.drop_rows) {
    state_.execute("DELETE FROM copies WHERE source = ? AND key = ?", table_, Blob{key});
  }
}

std::optional<Span> TableMemory::span_after(const Position& position) {
  return read_span(state_.query("SELECT after, upto, dense, taken FROM spans WHERE source = ? AND after = ?",
                                table_, Blob{position.encode()}));
}

std::optional<Span> TableMemory::span_upto(const Position& position) {
  return read_span(state_.query("SELECT after, upto, dense, taken FROM spans WHERE source = ? AND upto = ?",
                                table_, Blob{position.encode()}));
}

std::optional<Bucket> TableMemory::bucket_after(const Position& position) {
  const std::string after = position.encode();
  auto row =
      state_.query("SELECT upto, number FROM buckets WHERE source = ? AND after = ?", table_, Blob{after});
  if (!row.next()) return std::nullopt;
  return Bucket{position, Position::decode(row.view(0)), row.integer(1)};
}

std::vector<Fingerprint> TableMemory::fingerprints_in(std::int64_t bucket) {
  std::vector<Fingerprint> fingerprints;
  for (auto rows =
           state_.query("SELECT fingerprint FROM copies WHERE source = ? AND bucket = ?", table_, bucket);
       rows.next();) {
    fingerprints.push_back(rows.integer(0));
  }
  return fingerprints;
}

std::int64_t TableMemory::bytes_in(std::int64_t bucket) {
  return state_
      .integer("SELECT sum(length(json)) FROM copies WHERE source = ? AND bucket = ?", table_, bucket)
      .value_or(0);
}

std::vector<std::string> TableMemory::keys_in(std::int64_t bucket, const std::string& after, int most) {
  std::vector<std::string> keys;
  for (auto rows = state_.query("SELECT key FROM copies INDEXED BY copies_by_bucket "
                                "WHERE source = ? AND bucket = ? AND key > ? ORDER BY key LIMIT ?",
                                table_, bucket, Blob{after}, most);
       rows.next();) {
    keys.push_back(rows.text(0));
  }
  return keys;
}

std::optional<CopiedRow> TableMemory::copied_row(const std::string& key) {
  auto row = state_.query("SELECT bucket, fingerprint, json FROM copies WHERE source = ? AND key = ?", table_,
                          Blob{key});
  if (!row.next()) return std::nullopt;
  return CopiedRow{key, row.integer(0), row.integer(1), row.text(2)};
}

}  // namespace rowcall::state
