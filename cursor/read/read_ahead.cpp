#include "cursor/read/read_ahead.hpp"

#include <functional>
#include <utility>

namespace rowcall {
namespace {

using std::chrono::microseconds;

constexpr std::size_t most_rows_in_memory = 8000;
// Up to three statements' rows are in memory at once.
constexpr std::size_t usual_bytes_in_memory = 2'400'000;
constexpr std::size_t most_bytes_in_file = std::size_t{1} << 30;
// Below this fixed cost, the rows that fit in memory are enough to hide it.
constexpr microseconds cost_for_a_file(6000);
constexpr Stopwatch::duration short_statement = Duration(50);

}  // namespace

void PrefetchSize::note_statement(std::size_t rows, microseconds took) {
  if (largest_ > 0) largest_before_ = std::exchange(largest_, 0);
  timely_.set(rows);
  timely_.fit_time(took, [&](Stopwatch::duration quickest) {
    return std::min<Stopwatch::duration>(timeout_ / 4,
                                         std::max(short_statement, quickest * times_the_fixed_cost_));
  });
}

PrefetchSize::Request PrefetchSize::next(PageSize::Request page) const {
  const std::size_t timely = timely_.get();
  const std::size_t largest = std::max(largest_, largest_before_);
  const bool wants_file = timely_.quickest() >= cost_for_a_file && timely > most_rows_in_memory;
  const std::size_t file_bytes = wants_file ? std::min(file_room_(), most_bytes_in_file) : 0;
  const bool in_file = file_bytes > PageSize::most_bytes;
  const std::size_t bytes = in_file ? file_bytes : PageSize::most_bytes;
  // Later rows may be larger than any so far.
  const std::size_t fitting = in_file ? bytes / (4 * (largest + 64))
                                      : std::min(usual_bytes_in_memory / (largest + 1), most_rows_in_memory);
  const std::size_t rows = std::min(timely, fitting) / page.rows * page.rows;
  if (rows <= page.rows) return {page};
  return {{rows, std::min(page.bytes_per_row, bytes / rows)}, in_file};
}

Prefetch::Prefetch(TableConnection connection, Range range, std::vector<pg::Sql> statements,
                   pg::ReadOptions options, PrefetchSize::Request size, std::size_t extra_rows)
    : range_(std::move(range)), limit_(size.rows), extra_rows_(extra_rows) {
  coming_ = std::async(std::launch::async, [connection, statements = std::move(statements),
                                            options = std::move(options), size]() mutable {
    const auto started = Stopwatch::now();
    Fetched fetched{.file = size.in_file ? std::make_unique<pg::RowFile>() : nullptr};
    options.file = fetched.file.get();
    options.is_unhurried = true;
    const std::vector<pg::Rows> answers = connection.read_all(statements, options);
    if (!std::all_of(answers.begin(), answers.end() - 1, std::mem_fn(&pg::Rows::empty)))
      throw Error("a key is NULL");
    if (fetched.file) fetched.file->finish();
    fetched.rows = answers.back();
    fetched.took = std::chrono::duration_cast<microseconds>(Stopwatch::now() - started);
    return fetched;
  });
}

bool Prefetch::arrive(PrefetchSize& sizes) {
  try {
    fetched_ = coming_.get();
  } catch (const Error&) {
    return false;
  }
  sizes.note_statement(limit_, fetched_.took);
  return true;
}

void Prefetch::pass(std::size_t rows, Position last) {
  passed_ += rows;
  range_.after = std::move(last);
}

pg::Rows Prefetch::slice(std::size_t first, std::size_t count) {
  count = std::min(count, size() - first);
  return fetched_.file ? fetched_.file->slice(first, count)
                       : fetched_.rows.slice(static_cast<int>(first), static_cast<int>(count));
}

}  // namespace rowcall
