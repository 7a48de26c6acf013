#include "agent/polling/remembered_spans.hpp"

#include <algorithm>

namespace rowcall {
namespace {

constexpr std::size_t most_remembered_spans = 64;
constexpr std::size_t most_remembered_fingerprints = 500;

}  // namespace

CursorStore::Saved RememberedSpans::load() {
  forget();
  return store_->load();
}

void RememberedSpans::forget() {
  known_.clear();
  ends_ = {};
  rows_.reset();
  last_put_.reset();
}

void RememberedSpans::drop(const std::string& bound, Direction direction) {
  std::erase_if(known_, [&](const Known& span) { return span.bounds.at(direction) == bound; });
}

void RememberedSpans::add(const Span& span) {
  Known added{{span.after.encode(), span.upto.encode()}, span.dense, span.digest};
  for (const Direction direction : {forward, backward}) {
    drop(added.bounds.at(direction), direction);
    ends_.at(direction).erase(added.bounds.at(direction));
  }
  known_.push_back(std::move(added));
}

std::int64_t RememberedSpans::rows_in_known() const {
  std::int64_t rows = 0;
  for (const Known& span : known_) rows += span.digest.count;
  return rows;
}

void RememberedSpans::note_saved(const CursorEdit& edit) {
  if (!edit.forget_spans && edit.drop_spans.empty() && edit.put_spans.empty()) return;
  const auto is_folded = [](const auto& put) { return put.first.is_folded; };
  if (std::ranges::any_of(edit.put_spans, is_folded)) return forget();
  if (edit.forget_spans || known_.size() + edit.put_spans.size() > most_remembered_spans) return forget();
  // Otherwise the edit may replace a span whose rows are not known.
  const bool knows_all_rows = rows_ == rows_in_known();
  last_put_.reset();
  for (const Position& after : edit.drop_spans) drop(after.encode(), forward);
  for (const auto& [span, taken] : edit.put_spans)
    add({span.after, span.upto, span.dense, span.dense ? Digest{span.digest.count} : Digest::of(taken)});
  if (!edit.put_spans.empty() && edit.put_spans.back().second.size() <= most_remembered_fingerprints)
    last_put_ = {edit.put_spans.back().first.after.encode(), edit.put_spans.back().second};
  rows_ = knows_all_rows ? std::optional(rows_in_known()) : std::nullopt;
}

std::vector<Span> RememberedSpans::chain(const Position& position, int most, Direction direction) {
  const auto far_end = [&](const Span& span) -> const Position& {
    return direction == forward ? span.upto : span.after;
  };
  std::vector<Span> spans;
  for (std::string bound = position.encode();;) {
    const auto next =
        std::ranges::find_if(known_, [&](const Known& span) { return span.bounds.at(direction) == bound; });
    if (next == known_.end() && ends_.at(direction).contains(bound)) return spans;
    if (next == known_.end()) break;
    spans.push_back({Position::decode(next->bounds[forward]), Position::decode(next->bounds[backward]),
                     next->dense, next->digest});
    if (std::ssize(spans) >= most || far_end(spans.back()).values.empty()) return spans;
    bound = next->bounds.at(1 - direction);
  }

  spans = direction == forward ? store_->spans_after(position, most) : store_->spans_upto(position, most);
  if (spans.size() > most_remembered_spans || std::ranges::any_of(spans, &Span::is_folded)) return spans;
  if (known_.size() + ends_.at(direction).size() + spans.size() > most_remembered_spans) {
    known_.clear();
    ends_ = {};
  }
  for (const Span& span : spans) add(span);
  // A chain that stops at the table's start or end says nothing of a span that has the same bound.
  if (std::ssize(spans) < most && (spans.empty() || !far_end(spans.back()).values.empty()))
    ends_.at(direction).insert((spans.empty() ? position : far_end(spans.back())).encode());
  return spans;
}

std::int64_t RememberedSpans::rows_in_spans() {
  if (!rows_) rows_ = store_->rows_in_spans();
  return *rows_;
}

std::vector<Fingerprints> RememberedSpans::fingerprints_of(std::span<const Span> spans) {
  if (spans.size() == 1 && last_put_ && last_put_->first == spans[0].after.encode())
    return {last_put_->second};
  return store_->fingerprints_of(spans);
}

}  // namespace rowcall
