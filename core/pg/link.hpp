#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/pg/pipeline.hpp"

namespace rowcall::pg {

// One live connection, and the only code that knows libpqxx. It never reconnects. Throws Failure.
// Each `limit` is the time that the server has to answer; the socket is shut down shortly after it.
class Link {
 public:
  // `overrides` are options in libpq's key=value form, which count for more than the connection string's.
  explicit Link(const Database& database, const std::string& overrides = {});
  ~Link();

  // Fixed statements, separated by semicolons, in one round trip.
  void run(const std::string& statements, Duration limit);
  Rows query(const Sql& sql, Duration limit);
  void copy(const Sql& statement, const CopyData& data, Duration limit);
  // Adds the result of each request to `answers`, up to the one that fails.
  void pipeline(std::span<const Request> requests, Duration limit, std::vector<Rows>& answers);

  // Only before the first run() or query().
  void listen(const Identifier& channel, Duration limit);
  std::vector<std::string> notified(Duration patience);
  void ping(Duration limit);
  // A server that refuses to say has given no answer, so this throws.
  bool is_standby(Duration limit);

  bool is_open() const;
  bool is_in_transaction() const;
  // From any thread.
  void shut_down() const;

  // Whether the server can give up on this connection when what it sends is not taken. It cannot on a Unix
  // socket, nor on Windows.
  std::optional<bool> has_send_timeout;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace rowcall::pg
