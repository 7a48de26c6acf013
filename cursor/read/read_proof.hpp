#pragma once

#include <mutex>

#include "cursor/read/server_state.hpp"
#include "cursor/read/table_reader.hpp"

namespace rowcall {

// Holds each read of a poll to the server and the columns that the poll began with. One connection is not
// enough for that: a pooler may hand each transaction to another server, and a migration may commit between
// two of them. A thread that reads ahead may use it too.
class ReadProof {
 public:
  ReadProof(const TableSpec& spec, const TableShape& shape, const ServerReader& reader, ServerState observed);

  // A read that another server has answered is made again. Throws OtherServer or TableChanged.
  std::vector<pg::Rows> read_all(pg::Connection& connection, const std::vector<pg::Sql>& statements,
                                 pg::ReadOptions options);
  ServerState server() const;

  static constexpr int tries_for_a_server = 16;  // These are enough to go round a pool.
  // Throws OtherServer once there have been so many.
  static void limit_tries(int tries);

 private:
  const std::string table_;
  const std::string columns_version_;
  const pg::Sql sql_;
  mutable std::mutex mutex_;
  ServerState server_;
};

// A connection for the reads of one table.
struct TableConnection {
  pg::Connection& connection;
  ReadProof* proof = nullptr;

  std::vector<pg::Rows> read_all(const std::vector<pg::Sql>& statements,
                                 const pg::ReadOptions& options = {}) const {
    return proof != nullptr ? proof->read_all(connection, statements, options)
                            : pg::read_all(connection, statements, options);
  }
};

}  // namespace rowcall
