#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/event/event.hpp"
#include "core/event/json.hpp"

namespace rowcall {

// The names that expressions reach for one event. Making one costs nothing: rows are parsed on first use.
// The event and the job's name must outlive it. Not thread-safe.
class Scope {
 public:
  enum class Part : std::uint8_t {
    row,          // Event::row
    old_row,      // Event::old_row
    current_row,  // As `recheck` read it.
    no_row,       // {}
    changed,
    data,
    config,
    trigger,
    event,
    context,
    related,  // Event::related
    answer,   // This and the next exist only once they are bound.
    events,
    root,  // The input of an expression: the current columns, `data`, `config` and `trigger`.
  };

  // `current_row` is the row as `recheck` just read it; empty without one.
  Scope(const Event& event, std::string_view job, int attempt = 1, std::string current_row = {});

  const Event& event() const { return event_; }
  std::string_view job() const { return job_; }
  // The name of the job's database on its server, where the sink's envelope needs it. It must outlive this.
  std::string_view database() const { return database_; }
  void set_database(std::string_view name) { database_ = name; }

  const Json& trigger_data() { return json(trigger_data_part()); }  // $TriggerData
  // $TriggerData as JSON text, without parsing it.
  std::string_view trigger_data_text() const { return row_text(trigger_data_part()); }
  // Does what json(Part::event).dump_to(out) does, mostly without parsing the rows.
  void append_event(std::string& out);

  // Under `recheck`, the scope for conditions: there the re-read row is also `newData` and $TriggerData.
  Scope rechecked() const;

  // Which row stands behind a name.
  Part trigger_data_part() const { return rechecked_ ? Part::current_row : Part::row; }
  Part new_data_part() const;
  Part old_data_part() const;
  Part columns_part() const { return current_row_.empty() ? Part::row : Part::current_row; }

  // Gives a value to $Answer or $Events.
  void bind(Part part, Json value) { built_[static_cast<std::size_t>(part)] = std::move(value); }
  bool is_bound(Part part) const {
    return part == Part::related ? !event_.related.empty()
                                 : built_[static_cast<std::size_t>(part)].has_value();
  }

  const Json& json(Part part);
  // False only for a row that was given by hand or by a webhook.
  bool is_object(Part part) const { return !is_row(part) || row_text(part).starts_with('{'); }
  // The first few members asked of a row are picked out of its text.
  std::optional<Json> member(Part part, std::string_view name);

 private:
  static bool is_row(Part part) { return part <= Part::no_row; }
  std::string_view row_text(Part part) const;

  Json build(Part part);
  Json build_changed();
  Json build_event();
  Json build_trigger();
  Json build_root();

  const Event& event_;
  std::string_view job_;
  std::string_view database_;
  int attempt_;
  std::string current_row_;
  bool rechecked_ = false;
  int members_picked_ = 0;
  std::array<std::optional<Json>, static_cast<std::size_t>(Part::root) + 1> built_;
};

// Whether a bare name means a part of the event and not a column: `data`, `config` and `trigger`.
std::optional<Scope::Part> reserved_name(std::string_view name);

}  // namespace rowcall
