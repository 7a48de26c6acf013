#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/pg/identifier.hpp"

namespace rowcall {

// The tables whose rows the jobs mirror into one database. A mirror needs them where the constraints of its
// target tie a row to others that have not arrived yet. Thread-safe. It throws a pg::Failure of the kind
// `unreachable` for trouble that waiting may cure, and otherwise Error.
class MirrorSources {
 public:
  struct Source {
    std::string job;
    std::string sink;
    std::string table;
    std::vector<std::string> key;
    bool has_deletes = false;
    // The target is to hold just the rows of this table, as soon as it can. That is not so if it has several
    // sources, or if a condition or a timer decides on each event.
    bool is_followed = false;
  };

  struct Row {
    std::string json;
    std::string exact;  // As in Event.
  };

  virtual ~MirrorSources() = default;
  // `target` has its schema, and `is_visible` if its bare name finds it too. Nothing if no job mirrors into
  // it.
  virtual std::optional<Source> source_of(const pg::QualifiedName& target, bool is_visible) = 0;
  // The rows that pass the job's `where` now, and whose columns have the values of any of these JSON objects.
  virtual std::vector<Row> read(const Source& source, const std::vector<std::string>& columns,
                                std::span<const std::string> values) = 0;
  // For rows that are written ahead of their events, by keys that are JSON objects. The job may never see
  // that version, if the row changes back before its next poll, so it has to send each of them once more.
  virtual void refill(const Source& source, const std::vector<std::string>& keys) = 0;
};

}  // namespace rowcall
