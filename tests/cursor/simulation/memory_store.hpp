#pragma once

#include <algorithm>
#include <map>
#include <stdexcept>

#include "cursor/stored/cursor_store.hpp"

namespace rowcall::simulation {

// Keeps the contract that tests/agent/cursor_store_test.cpp holds the real stores to.
class MemoryStore final : public CursorStore {
 public:
  void write(const Checkpoint& checkpoint) {
    if (checkpoint.revision != saved_.revision)
      throw std::logic_error("a checkpoint follows another revision");
    saved_ = {saved_.revision + 1, checkpoint.progress};
    const CursorEdit& edit = checkpoint.edit;
    if (edit.forget_spans) spans_.clear();
    for (const Position& after : edit.drop_spans)
      std::erase_if(spans_, [&](const auto& each) { return each.first.after == after; });
    for (auto put : edit.put_spans) {
      Span& span = put.first;
      std::erase_if(spans_, [&](const auto& each) {
        return each.first.after == span.after || each.first.upto == span.upto;
      });
      span.digest = span.dense       ? Digest{span.digest.count}
                    : span.is_folded ? span.digest
                                     : Digest::of(put.second);
      spans_.push_back(std::move(put));
    }
    edit_copy(edit);
  }

  Saved load() override { return saved_; }
  std::vector<Span> spans_after(Position position, int most) override {
    return chain(std::move(position), most, &Span::after, &Span::upto);
  }
  std::vector<Span> spans_upto(Position position, int most) override {
    return chain(std::move(position), most, &Span::upto, &Span::after);
  }
  std::int64_t rows_in_spans() override {
    std::int64_t rows = 0;
    for (const auto& each : spans_) rows += each.first.is_folded ? 0 : each.first.digest.count;
    return rows;
  }
  std::vector<Bucket> buckets_after(Position position, int most) override {
    std::vector<Bucket> found;
    while (std::ssize(found) < most && (found.empty() || !position.values.empty())) {
      const auto next =
          std::ranges::find_if(buckets_, [&](const auto& each) { return each.second.after == position; });
      if (next == buckets_.end()) break;
      found.push_back(next->second);
      found.back().digest = Digest::of(fingerprints_in(next->first));
      position = next->second.upto;
    }
    return found;
  }
  std::vector<Fingerprints> fingerprints_of(std::span<const Span> spans) override {
    std::vector<Fingerprints> lists(spans.size());
    for (std::size_t at = 0; at < spans.size(); ++at) {
      for (const auto& [span, taken] : spans_) {
        if (span.after == spans[at].after) lists[at] = taken;
      }
    }
    return lists;
  }
  std::vector<Fingerprints> fingerprints_of(std::span<const Bucket> buckets) override {
    std::vector<Fingerprints> lists;
    for (const Bucket& bucket : buckets) lists.push_back(fingerprints_in(bucket.id));
    return lists;
  }
  std::vector<std::optional<CopiedRow>> copied_rows(std::span<const std::string> keys, std::size_t) override {
    std::vector<std::optional<CopiedRow>> found;
    for (const std::string& key : keys)
      found.push_back(rows_.contains(key) ? std::optional(rows_[key]) : std::nullopt);
    return found;
  }
  std::vector<std::string> keys_without_bucket(const std::string& after, int most) override {
    std::vector<std::string> keys;
    for (auto row = rows_.upper_bound(after); row != rows_.end() && std::ssize(keys) < most; ++row) {
      if (row->second.bucket == no_bucket) keys.push_back(row->first);
    }
    return keys;
  }

 private:
  void edit_copy(const CursorEdit& edit) {
    const auto move_all_but = [&](const std::vector<std::string>& kept, std::int64_t from, std::int64_t to) {
      for (auto& [key, row] : rows_) {
        if (row.bucket == from && std::ranges::count(kept, key) == 0) row.bucket = to;
      }
    };
    if (edit.forget_copy) {
      buckets_.clear();
      rows_.clear();
    }
    for (const Bucket& bucket : edit.put_buckets)
      buckets_[bucket.id] = {bucket.after, bucket.upto, bucket.id};
    for (const auto& [from, to] : edit.merge_buckets) {
      move_all_but({}, from, to);
      buckets_.erase(from);
    }
    for (const auto& [key, bucket] : edit.move_rows) {
      if (rows_.contains(key)) rows_[key].bucket = bucket;
    }
    for (const CopiedRow& row : edit.put_rows) rows_[row.key] = row;
    for (const std::string& key : edit.drop_rows) rows_.erase(key);
    for (const auto& [bucket, keys] : edit.trim_buckets) move_all_but(keys, bucket, no_bucket);
  }

  std::vector<Span> chain(Position position, int most, Position Span::*from, Position Span::*to) const {
    std::vector<Span> found;
    while (std::ssize(found) < most && (found.empty() || !position.values.empty())) {
      const auto next =
          std::ranges::find_if(spans_, [&](const auto& each) { return each.first.*from == position; });
      if (next == spans_.end()) break;
      position = found.emplace_back(next->first).*to;
    }
    return found;
  }

  Fingerprints fingerprints_in(std::int64_t bucket) const {
    Fingerprints list;
    for (const auto& [key, row] : rows_) {
      if (row.bucket == bucket) list.push_back(row.fingerprint);
    }
    return list;
  }

  Saved saved_;
  std::vector<std::pair<Span, Fingerprints>> spans_;
  std::map<std::int64_t, Bucket> buckets_;
  std::map<std::string, CopiedRow> rows_;
};

}  // namespace rowcall::simulation
