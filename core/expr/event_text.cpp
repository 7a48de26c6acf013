#include "core/event/compact_row.hpp"
#include "core/event/json_writing.hpp"
#include "core/expr/scope.hpp"

// Writes $Event straight from the text of its rows, which takes a third of the time of building it first.
namespace rowcall {
namespace {

using Members = std::span<const CompactRow::Member>;

void write_changed_column(TextWriter& out, std::string_view name, std::string_view after,
                          std::string_view before) {
  const bool has_after = after != "null";
  const bool has_before = before != "null";
  if (!has_after && !has_before) return;
  if (out.last() != '{') out << ',';
  out << name << ":{";
  if (has_after) out << "\"newVal\":" << after;
  if (has_after && has_before) out << ',';
  if (has_before) out << "\"oldVal\":" << before;
  out << '}';
}

// The events of a page share their time.
std::string_view text_of_time(Time time) {
  thread_local std::pair<Time, std::string> last;
  if (last.second.empty() || last.first != time) last = {time, format_time(time)};
  return last.second;
}

bool is_plain_integer(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= '0' && c <= '9'; });
}

// A string has only one compact text, but a number or an object has many.
bool is_same_value(std::string_view left, std::string_view right) {
  if (left == right) return true;
  if (left.starts_with('"') || (is_plain_integer(left) && is_plain_integer(right))) return false;
  return Json::parse(left) == Json::parse(right);
}

// Both rows of an update have the same names, and the other events have only one row.
void write_changed_columns(TextWriter& out, Members after, Members before) {
  for (std::size_t index = 0; index < std::max(after.size(), before.size()); ++index) {
    if (after.empty()) {
      write_changed_column(out, before[index].name, "null", before[index].value);
    } else if (before.empty()) {
      write_changed_column(out, after[index].name, after[index].value, "null");
    } else if (!is_same_value(after[index].value, before[index].value)) {
      write_changed_column(out, after[index].name, after[index].value, before[index].value);
    }
  }
}

}  // namespace

void Scope::append_event(std::string& out) {
  // Copies of a large row would cost more in memory than they save in time.
  constexpr std::size_t largest_copied = std::size_t{1} << 20;
  if (rechecked_ || is_bound(Part::event) || event_.row.size() + event_.old_row.size() > largest_copied)
    return json(Part::event).dump_to(out);
  const CompactRow after(row_text(new_data_part()));
  const CompactRow before(row_text(old_data_part()));
  const auto name = &CompactRow::Member::name;
  if (!after.is_exact() || !before.is_exact() ||
      (event_.kind == EventKind::update &&
       !std::ranges::equal(after.members(), before.members(), {}, name, name)))
    return json(Part::event).dump_to(out);

  constexpr std::size_t usual_rest = 300;
  TextWriter text(
      out, 2 * (after.text().size() + before.text().size()) + 12 * after.members().size() + usual_rest);
  write_json_escaped(text << R"({"id":")" << event_.id.text() << R"(","job":")", job_);
  text << R"(","event":")" << name_of(event_.kind) << R"(","time":")" << text_of_time(event_.time);
  if (event_.by_filter) text << R"(","reason":"filter)";
  text << '"';
  if (!event_.transaction.empty()) text << R"(,"transaction":)" << event_.transaction;
  write_json_escaped(text << R"(,"config":{"tableName":")", event_.origin->table);
  text << R"(","primaryKeys":[)";
  for (const std::string& column : event_.origin->key) {
    write_json_escaped(text << (text.last() == '[' ? "\"" : ",\""), column);
    text << '"';
  }
  text << R"(]},"data":{"newData":)" << after.text() << R"(,"oldData":)" << before.text()
       << R"(,"changed":{)";
  write_changed_columns(text, after.members(), before.members());
  text << "}}}";
}

}  // namespace rowcall
