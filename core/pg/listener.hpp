#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/pg/database.hpp"
#include "core/pg/identifier.hpp"
#include "core/pg/link.hpp"
#include "core/pg/login.hpp"
#include "core/time.hpp"

namespace rowcall::pg {

// A connection that only listens. Throws Failure, after which it must be replaced.
class Listener {
 public:
  Listener(const Database& database, const std::vector<Identifier>& channels);

  // The channels that were notified, as soon as there is one; none after `patience`.
  // Notices a connection that went silent.
  std::vector<std::string> wait(Duration patience);
  // Whether it should be replaced, as in Login::is_outdated().
  bool is_outdated() const { return used_ && login_->is_outdated(*used_); }

 private:
  std::shared_ptr<Login> login_;
  Login::Value used_;
  std::unique_ptr<Link> link_;
  Duration timeout_;
  Stopwatch::time_point last_heard_ = Stopwatch::now();
};

}  // namespace rowcall::pg
