#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "core/pg/connection.hpp"
#include "cursor/memory.hpp"
#include "cursor/page_size.hpp"
#include "cursor/table_shape.hpp"

namespace rowcall {

// Only `rowcall reset`, or undoing an edit of the job, lets it go on.
class Stopped : public Error {
 public:
  using Error::Error;
};

// How much one poll of a job may still do.
struct Pace {
  std::optional<std::int64_t> rows;  // Nothing: no limit.
  std::function<bool()> may_go_on;   // Asked before each page.

  bool allows_more() const { return rows != 0 && may_go_on(); }
};

// What the parts of one poll of one table share.
struct Poll {
  pg::Connection& connection;
  const TableSpec& spec;
  const TableShape& shape;
  Memory& memory;
  Progress& progress;
  PageSize& page_size;
  Pace& pace;
  bool with_xmin = false;

  void save(Step step) const {
    if (pace.rows) pace.rows = std::max<std::int64_t>(0, *pace.rows - std::ssize(step.changes));
    memory.save(progress, origin_of(spec, shape), std::move(step));
  }
};

}  // namespace rowcall
