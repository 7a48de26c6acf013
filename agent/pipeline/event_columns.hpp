#pragma once

#include <map>
#include <mutex>

#include "agent/config/config.hpp"
#include "agent/runtime/database_access.hpp"
#include "cursor/catalog/table_shape.hpp"

namespace rowcall {

// Gives the event's rows and key the names that their columns have today.
void follow_renames(Event& event, const ColumnHistory& history);

// Keeps a job's waiting events in step with the columns of its tables. It is thread-safe.
class EventColumns {
 public:
  // The table has just been described.
  void note(const std::string& table, std::shared_ptr<const ColumnHistory> history);

  // Follows the renames since the event was found, and gives the columns that are to be kept out of it.
  // Throws Error if the event lacks a value that the job names, and the table cannot be asked why.
  std::vector<std::string> update(Event& event, const JobConfig& job, DatabaseAccess* database);
  // Whether update() has nothing to change or keep out in any event of this table, as far as is known now.
  bool has_no_work(const std::string& table, const JobConfig& job);
  // As SinkHost gives them.
  std::map<std::string, std::string> lost_names(const JobConfig& job, const std::string& table);

 private:
  struct Known {
    std::shared_ptr<const ColumnHistory> history;
    bool is_present =
        false;  // Otherwise it is from the state, and the job may have been edited for a later rename.
  };

  Known known(const JobConfig& job, const std::string& table);

  const Time since_ = now();
  std::mutex mutex_;
  std::map<std::string, Known> tables_;
};

}  // namespace rowcall
