#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "sinks/sink.hpp"

namespace rowcall::sql {

// Keeps the retry of a failed run from putting an old version of a row over a newer one. For each key that
// has ever failed, the host remembers the number of the newest event written. One object serves one try.
class FailedKeys {
 public:
  FailedKeys(SinkHost& host, const std::vector<const std::string*>& keys);

  bool has_newer_version(const std::string& key, const Event& event) const;
  // Takes the outcomes in the order of their events.
  void note(const std::string& key, const Event& event, const Outcome& outcome);
  void save();

 private:
  SinkHost& host_;
  std::map<std::string, std::int64_t> newest_;
  std::set<std::string> changed_;
};

}  // namespace rowcall::sql
