#include "tests/cursor/simulation/memory_reader.hpp"

#include <deque>

namespace rowcall::simulation {
namespace {

// Every order is of `id`, of `ts`, or of `ts` and then `id`.
std::int64_t value_of(const Row& row, const Column& column) {
  return column.kind == CursorKind::timestamptz ? row.ts : row.id;
}

// A position as numbers, for rows to be compared with.
class Bound {
 public:
  Bound(const std::vector<Column>& order, const Position& position) : before_(position.before) {
    size_ = std::min(order.size(), position.values.size());
    for (std::size_t at = 0; at < size_; ++at) {
      is_time_[at] = order[at].kind == CursorKind::timestamptz;
      values_[at] = std::stoll(position.values[at]);
    }
  }

  bool is_open() const { return size_ == 0; }
  bool is_below(const Row& row) const {
    for (std::size_t at = 0; at < size_; ++at) {
      const std::int64_t value = is_time_[at] ? row.ts : row.id;
      if (value != values_[at]) return value > values_[at];
    }
    return before_ || size_ == 0;
  }

 private:
  bool before_;
  std::size_t size_;
  bool is_time_[2]{};
  std::int64_t values_[2]{};
};

std::uint64_t mixed(std::uint64_t value) {
  value = (value + 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 29) * 0x94d049bb133111eb;
  return value ^ value >> 32;
}

Fingerprint position_hash(const Row& row, const std::vector<Column>& order) {
  std::uint64_t hash = 0;
  for (const Column& column : order) hash = mixed(hash + value_of(row, column));
  return static_cast<Fingerprint>(hash);
}

int version_column(const Row& row) {
  return row.version_shown != 0 ? row.version_shown : row.version;
}

std::uint64_t content_hash(const Row& row, bool with_x) {
  return mixed(-version_column(row)) ^ (with_x && row.x != 0 ? mixed(mixed(row.x)) : 0);
}

std::vector<Column> columns_in(const std::vector<FormerColumn>& former) {
  std::vector<Column> columns;
  columns.reserve(former.size());
  for (const FormerColumn& each : former) columns.push_back(each.column);
  return columns;
}

bool passes(const Row& row, const RowTest& test) {
  if (const auto* meets = std::get_if<row_test::Meets>(&test)) return row.passes(meets->condition);
  if (const auto* above = std::get_if<row_test::Above>(&test))
    return Bound(above->order, above->place).is_below(row);
  if (const auto* others = std::get_if<row_test::NotAmong>(&test))
    return std::ranges::count(others->fingerprints, position_hash(row, others->order)) == 0;
  if (const auto* outside = std::get_if<row_test::Outside>(&test)) {
    const auto bounds_passed = std::ranges::upper_bound(outside->runs, row.id) - outside->runs.begin();
    return Bound({outside->column.column}, outside->upto).is_below(row) && bounds_passed % 2 == 0;
  }
  const auto* written = std::get_if<row_test::WrittenBy>(&test);
  return written != nullptr && std::ranges::count(written->except, row.xmin) == 0 &&
         ((written->transactions.xmax != 0 && row.xmin >= written->transactions.xmax) ||
          std::ranges::count(written->transactions.open, row.xmin) > 0);
}

}  // namespace

int version_in(const std::string& json) {
  const int last = std::atoi(json.c_str() + json.rfind(':') + 1);
  return std::max(last, std::stoi(json.substr(json.find("\"version\":") + 10)));
}

std::string MemoryReader::json_of(const Row& row) const {
  std::string json = fmt::format(R"({{"id":{},"ts":{},"version":{})", row.id, row.ts, version_column(row));
  if (server_.x)
    json += fmt::format(",\"{}\":{}", server_.x->name, row.x == 0 ? "null" : std::to_string(row.x));
  return json + '}';
}

class MemoryReader::Ranges final : public RangeReader {
 public:
  Ranges(MemoryReader& table, Layout layout) : table_(table), layout_(std::move(layout)) {}

  Page read(const Position& after, const Position& upto, const Fingerprints& known,
            std::optional<std::int64_t> most_wanted) override {
    const std::vector<const Row*> rows = table_.select(layout_.order, after, upto);
    const std::ptrdiff_t page = table_.rows_per_page_;
    const std::ptrdiff_t limit =
        std::ssize(known) <= page * 3 / 2 ? std::max(page, std::ssize(known) + 1) : page;
    const auto texts = std::make_shared<std::deque<std::string>>();
    std::vector<std::string_view> cells;
    const auto add = [&](std::string text) { cells.push_back(texts->emplace_back(std::move(text))); };
    int size = 0;
    for (std::int64_t wanted = 0; size < std::min(limit, std::ssize(rows)) && wanted != most_wanted; ++size) {
      const Row& row = *rows[size];
      for (const Column& column : layout_.order) add(std::to_string(value_of(row, column)));
      add(std::to_string(fingerprint(row)));
      if (!layout_.is_silent && row.passes(table_.spec_.where) &&
          std::ranges::count(known, fingerprint(row)) == 0) {
        add(table_.json_of(row));
        ++wanted;
      } else {
        cells.emplace_back();
      }
      int tests = 0;
      for (int bit = 0; const RowTest& test : layout_.tests)
        tests |= static_cast<int>(passes(row, test)) << bit++;
      add(std::to_string(tests));
      add(layout_.with_xmin ? std::to_string(row.xmin) : "0");
      for (auto extra = layout_.extras.rbegin(); extra != layout_.extras.rend(); ++extra) {
        const auto* former = std::get_if<FormerFingerprint>(&*extra);
        add(std::to_string(former != nullptr ? position_hash(row, columns_in(former->order))
                                             : static_cast<Fingerprint>(content_hash(row, true))));
      }
    }
    const pg::Rows result(texts, std::move(cells), size);
    const int width = static_cast<int>(layout_.order.size());
    // A full page does not show whether the range goes on.
    const bool more = size < std::ssize(rows) ||
                      (size == limit && Page(result, width, size, false).position(size - 1) != upto);
    return {result, width, size, more};
  }

  void expect(const Position&, const Position&, const Fingerprints&) override {}

  std::vector<bool> differ(std::span<const Range> ranges) override {
    std::vector<bool> differs;
    for (const Range& range : ranges) {
      Fingerprints found;
      for (const Row* row : table_.select(layout_.order, range.after, range.upto))
        found.push_back(range.is_dense ? 0 : fingerprint(*row));
      differs.push_back(Digest::of(found) != range.digest);
    }
    return differs;
  }

  std::vector<Versions> count_versions(std::span<const Range> ranges, std::int64_t horizon) override {
    std::vector<Versions> versions;
    for (const Range& range : ranges) {
      const std::vector<const Row*> rows = table_.select(layout_.order, range.after, range.upto);
      const auto is_written = [&](const Row* row) {
        return row->xmin >= horizon && row->xmin < table_.server_.disk.next_xid;
      };
      versions.push_back({std::ssize(rows), std::ranges::any_of(rows, is_written)});
    }
    return versions;
  }

  std::set<std::string> existing(const std::vector<std::string>& positions) override {
    table_.begin_statement();
    std::set<std::string> found;
    for (const std::string& key : positions) {
      if (table_.server_.disk.rows.contains(std::stoll(Position::decode(key).values[0]))) found.insert(key);
    }
    return found;
  }

  void fill_change(const Page& page, int row, Change& change) const override {
    change.row = page.content(row);
  }
  std::string key_of(const Page& page, int row) const override {
    return Position::at(page.position(row).values.back()).encode();
  }

 private:
  Fingerprint fingerprint(const Row& row) const {
    if (!layout_.by_content) return position_hash(row, layout_.order);
    return static_cast<Fingerprint>(row.passes(table_.spec_.where) ? content_hash(row, true)
                                                                   : ~mixed(row.id));
  }

  MemoryReader& table_;
  Layout layout_;
};

void MemoryReader::begin_statement() {
  meanwhile_();
  server_.clock += Duration(1);
  if (proves_reads_ && shape_.columns_version != std::to_string(server_.columns_version))
    throw TableChanged("the table was altered");
}

std::vector<const Row*> MemoryReader::select(const std::vector<Column>& order, const Position& after,
                                             const Position& upto) {
  begin_statement();
  const Bound low(order, after);
  const Bound high(order, upto);
  std::vector<const Row*> rows;
  for (const auto& each : server_.disk.rows) {
    if (low.is_below(each.second) && (high.is_open() || !high.is_below(each.second)))
      rows.push_back(&each.second);
  }
  if (order[0].kind == CursorKind::timestamptz) {
    std::sort(rows.data(), rows.data() + rows.size(), [](const Row* one, const Row* other) {
      return one->ts != other->ts ? one->ts < other->ts : one->id < other->id;
    });
  }
  return rows;
}

std::shared_ptr<const ActivityReading> MemoryReader::activity(Stopwatch::time_point) {
  begin_statement();
  auto reading = std::make_shared<ActivityReading>();
  reading->server = server_.state();
  reading->xmin = reading->server.xmin;
  reading->xmax = reading->server.xmax;
  reading->snapshot = server_.snapshot();
  reading->clock = reading->asked = now();
  reading->sent = steady_now();
  for (const auto& [id, transaction] : server_.open) {
    reading->open.push_back({std::to_string(id), id, now()});
    reading->others += std::to_string(id) + " ";
  }
  return reading;
}

Uncommitted MemoryReader::uncommitted() {
  begin_statement();
  return server_.uncommitted();
}

TableWrites MemoryReader::writes() {
  begin_statement();
  return {.snapshot = server_.snapshot(),
          .writers = server_.uncommitted(),
          .storage = std::to_string(server_.files),
          .is_steady = true,
          .count = *write_count({}, {}),
          .counted = server_.disk.counted};
}

void MemoryReader::read_details(ServerState& server) {
  server.life.stats_reset = server_.life.stats_reset;
  server.checkpoint = server_.checkpoint;
}

CursorOrder MemoryReader::rank(const Column&, const std::vector<CursorValue>& values) {
  CursorOrder order;
  for (const CursorValue& value : values) {
    if (value) order.ranks[*value] = std::stoll(*value);
  }
  return order;
}

const TableShape& MemoryReader::describe(const ColumnHistory& history) {
  proves_reads_ = false;
  begin_statement();
  const auto column = [](const char* name, const char* type, CursorKind kind) {
    return Column{
        pg::Identifier::from_catalog(name), {{}, pg::Identifier::from_catalog(type)}, {}, kind, false};
  };
  const Column id = server_.has_random_keys ? column("id", "uuid", CursorKind::text)
                                            : column("id", "int8", CursorKind::integer);
  const Column ts = column("ts", "timestamptz", CursorKind::timestamptz);
  std::vector<Column> columns{id, ts, column("version", "int4", CursorKind::integer)};
  if (server_.x) columns.push_back(column(server_.x->name.c_str(), "int4", CursorKind::integer));
  const auto followed = std::make_shared<ColumnHistory>(history);
  std::vector<std::int64_t> numbers{1, 2, 3, 4};
  numbers.resize(columns.size());
  followed->follow({"public.t", server_.storage.system + std::to_string(server_.storage.table_oid), numbers,
                    names_of(columns)});
  followed->note_read(names_of(columns));
  shape_ = {.oid = server_.storage.table_oid,
            .full_name = "public.t",
            .catalog_version = std::to_string(server_.catalog_version),
            .columns_version = std::to_string(server_.columns_version),
            .files = server_.files,
            .history = followed,
            .all_columns = columns,
            .columns = columns,
            .key = {id},
            .has_xmin = true,
            .key_is_unique = true,
            .cursor_is_unique = spec_.cursor == id.name};
  if (spec_.cursor) shape_.cursor = shape_.cursor_is_unique ? id : ts;
  if (!server_.has_random_keys && spec_.cursor != ts.name) shape_.sequence = 2;
  return shape_;
}

Observation MemoryReader::observe(const ObservationBounds& bounds) {
  proves_reads_ = false;
  const std::vector<const Row*> rows = select({shape_.cursor.value_or(shape_.key[0])}, {}, {});
  Observation seen{.maximum = {.clock = now()},
                   .snapshot = server_.snapshot(),
                   .catalog_version = std::to_string(server_.catalog_version),
                   .server = server_.state(),
                   .storage = server_.storage,
                   .writers = server_.uncommitted()};
  if (!shape_.sequence) seen.storage.sequence_file = 0;
  observed_ = seen.server;
  proves_reads_ = true;
  if (!shape_.cursor) return seen;
  if (!rows.empty()) seen.maximum.value = std::to_string(value_of(*rows.back(), *shape_.cursor));
  if (is_clock(*shape_.cursor->kind)) {
    const Time floor = bounds.activity_clock.value_or(now()) - spec_.lookback;
    seen.maximum.clock_floor = std::to_string(floor.time_since_epoch().count() / 1000);
  }
  return seen;
}

std::optional<TopDigest> MemoryReader::top_digest(const CursorValue& maximum, Stopwatch::time_point) {
  proves_reads_ = false;
  TopDigest digest{0, true, steady_now()};
  for (const Row* row : select({*shape_.cursor}, Position::at(maximum, true), {}))
    digest.hash = mixed(mixed(digest.hash + row->xmin) + value_of(*row, *shape_.cursor));
  return digest;
}

std::unique_ptr<RangeReader> MemoryReader::ranges(Layout layout) {
  return std::make_unique<Ranges>(*this, std::move(layout));
}

Sightings MemoryReader::sight(const std::vector<Column>& order, const std::vector<Position>& positions,
                              const std::vector<FormerColumn>& hashed, ServerState& server) {
  begin_statement();
  server = server_.state();
  Sightings found;
  for (const Position& position : positions) {
    const Bound low(order, {position.values, true});
    const Bound high(order, {position.values});
    std::vector<RowSighting>& rows = found.emplace_back();
    for (const auto& [id, row] : server_.disk.rows) {
      if (!low.is_below(row) || high.is_below(row) || rows.size() == 8) continue;
      rows.push_back({hashed.empty() ? "" : std::to_string(content_hash(row, hashed.size() > 3)),
                      std::to_string(row.xmin)});
      if (server_.has_birthmarks) rows.back().birthmarks = {row.birth};
    }
  }
  return found;
}

Definers MemoryReader::definers() {
  begin_statement();
  Definers found{server_.definers};
  if (server_.x) found.of_columns[server_.x->name] = server_.x->definer;
  return found;
}

Tally MemoryReader::tally(const std::vector<RowTest>& tests) {
  Tally found;
  for (const Row* row : select(shape_.key, {}, {})) {
    int results = 0;
    for (int bit = 0; const RowTest& test : tests) results |= static_cast<int>(passes(*row, test)) << bit++;
    if (results % 2 == 1) ++found.rows[results];
  }
  return found;
}

CursorValue MemoryReader::lowest_passing(const Column& column, const RowTest& test) {
  for (const Row* row : select({column}, {}, {})) {
    if (passes(*row, test)) return std::to_string(value_of(*row, column));
  }
  return std::nullopt;
}

CursorValue MemoryReader::highest_failing(const Column& column, const RowTest& test) {
  CursorValue highest;
  for (const Row* row : select({column}, {}, {})) {
    if (!passes(*row, test)) highest = std::to_string(value_of(*row, column));
  }
  return highest;
}

int MemoryReader::count_rows(const Column& column, const Position& after, const Position& upto, int most) {
  return std::min(static_cast<int>(select({column}, after, upto).size()), most);
}

CursorValue MemoryReader::highest(const Column& column, const Position& upto, std::int64_t skipped) {
  const std::vector<const Row*> rows = select({column}, {}, upto);
  if (skipped >= std::ssize(rows)) return std::nullopt;
  return std::to_string(value_of(*rows[rows.size() - 1 - skipped], column));
}

}  // namespace rowcall::simulation
