#include "cursor/compare/folded_rows.hpp"

#include <functional>

namespace rowcall {
namespace {

// The rows that a choice takes for new, and the others.
struct Choice {
  Fingerprints chosen;
  Fingerprints others;
};

template <typename Test>
Choice choose(const std::vector<ListedRow>& rows, Test is_chosen) {
  Choice choice;
  for (const ListedRow& row : rows)
    (std::invoke(is_chosen, row) ? choice.chosen : choice.others).push_back(row.fingerprint);
  return choice;
}

// A backfill or an attached partition is mostly a run of neighbours, whose sum is what the span has gained.
Choice choose_run(const std::vector<ListedRow>& rows, const Digest& before, const Digest& now) {
  const std::int64_t length = now.count - before.count;
  std::uint64_t sum = 0;
  for (std::int64_t last = 0; length > 0 && last < now.count; ++last) {
    sum += static_cast<std::uint64_t>(rows[last].fingerprint);
    if (last >= length) sum -= static_cast<std::uint64_t>(rows[last - length].fingerprint);
    if (sum != now.sum - before.sum) continue;
    return choose(rows, [&](const ListedRow& row) {
      const std::int64_t at = &row - rows.data();
      return at > last - length && at <= last;
    });
  }
  return choose(rows, [](const ListedRow&) { return true; });
}

}  // namespace

std::optional<Fingerprints> new_rows_in_fold(const Digest& digest, const SetSketch& sketch,
                                             const std::vector<ListedRow>& rows) {
  const Choice none = choose(rows, [](const ListedRow&) { return false; });
  if (auto come = sketch.new_among(none.others)) return come;

  const std::array choices{choose(rows, &ListedRow::has_higher_key), choose(rows, &ListedRow::was_written),
                           choose_run(rows, digest, Digest::of(none.others))};
  for (const Choice& choice : choices) {
    // The span may have had a few of the chosen rows. With those left out of it, they show as not new.
    SetSketch with_chosen = sketch;
    with_chosen.add(SetSketch::of(choice.chosen));
    std::optional<Fingerprints> odd = with_chosen.new_among(none.others);
    if (!odd) continue;
    Fingerprints chosen = choice.chosen;
    std::ranges::sort(chosen);
    std::ranges::sort(*odd);
    Fingerprints found;
    std::ranges::set_symmetric_difference(chosen, *odd, std::back_inserter(found));
    return found;
  }
  // Rows have only gone.
  if (choices[1].chosen.empty() && std::ssize(rows) < digest.count) return Fingerprints();
  return std::nullopt;
}

}  // namespace rowcall
