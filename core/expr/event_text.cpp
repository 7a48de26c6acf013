#include "core/event/compact_row.hpp"
#include "core/event/json_text.hpp"
#include "core/expr/scope.hpp"

// Writes $Event straight from the text of its rows, which takes a third of the time of building it first.
namespace rowcall {
namespace {

using Members = std::vector<CompactRow::Member>;

void append_changed_column(std::string& out, std::string_view name, std::string_view after,
                           std::string_view before) {
  const bool has_after = after != "null";
  const bool has_before = before != "null";
  if (!has_after && !has_before) return;
  out.append(out.back() == '{' ? "" : ",").append(name).append(":{");
  if (has_after) out.append("\"newVal\":").append(after).append(has_before ? "," : "");
  if (has_before) out.append("\"oldVal\":").append(before);
  out += '}';
}

// A string has only one compact text, but a number or an object has many.
bool is_same_value(std::string_view left, std::string_view right) {
  return left == right || (!left.starts_with('"') && Json::parse(left) == Json::parse(right));
}

// Both rows of an update have the same names, and the other events have only one row.
void append_changed_columns(std::string& out, const Members& after, const Members& before) {
  for (std::size_t index = 0; index < std::max(after.size(), before.size()); ++index) {
    if (after.empty()) {
      append_changed_column(out, before[index].name, "null", before[index].value);
    } else if (before.empty()) {
      append_changed_column(out, after[index].name, after[index].value, "null");
    } else if (!is_same_value(after[index].value, before[index].value)) {
      append_changed_column(out, after[index].name, after[index].value, before[index].value);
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
  out.reserve(out.size() + after.text().size() + before.text().size() + usual_rest);
  out.append(R"({"id":")").append(event_.id.text()).append(R"(","job":)");
  append_json_string(out, job_);
  out.append(R"(,"event":")").append(name_of(event_.kind));
  out.append(R"(","time":")").append(format_time(event_.time));
  if (event_.by_filter) out.append(R"(","reason":"filter)");
  out += '"';
  if (!event_.transaction.empty()) out.append(R"(,"transaction":)").append(event_.transaction);
  out.append(R"(,"config":{"tableName":)");
  append_json_string(out, event_.origin->table);
  out.append(R"(,"primaryKeys":[)");
  for (const std::string& column : event_.origin->key) {
    if (out.back() != '[') out += ',';
    append_json_string(out, column);
  }
  out.append(R"(]},"data":{"newData":)").append(after.text());
  out.append(R"(,"oldData":)").append(before.text()).append(R"(,"changed":{)");
  append_changed_columns(out, after.members(), before.members());
  out.append("}}}");
}

}  // namespace rowcall
