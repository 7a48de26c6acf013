#pragma once

#include "core/pg/connection.hpp"

namespace rowcall::pg {

// Whether the server is a standby, or the role's transactions are read-only by default.
inline bool is_read_only(Connection& connection) {
  const Sql query(
      "SELECT pg_catalog.pg_is_in_recovery() OR "
      "pg_catalog.current_setting('default_transaction_read_only')::bool");
  return read(connection, query).flag(0, 0);
}

}  // namespace rowcall::pg
