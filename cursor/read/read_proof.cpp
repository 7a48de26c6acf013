#include "cursor/read/read_proof.hpp"

#include <fmt/format.h>

namespace rowcall {

ReadProof::ReadProof(const TableSpec& spec, const TableShape& shape, const ServerReader& reader,
                     ServerState observed)
    : table_(spec.name.text()),
      columns_version_(shape.columns_version),
      sql_(pg::Sql::kept(pg::Sql("SELECT ")
                         << reader.advance_columns() << ", "
                         << columns_version_sql(pg::Sql("pg_catalog.to_regclass(")
                                                    << pg::Param{spec.name.quoted()} << ")",
                                                &shape))),
      server_(std::move(observed)) {}

std::vector<pg::Rows> ReadProof::read_all(pg::Connection& connection, const std::vector<pg::Sql>& statements,
                                          pg::ReadOptions options) {
  if (statements.empty()) return {};
  options.afterwards = sql_;
  // Rows that have gone to a file cannot be taken back.
  for (int tries = 0;; tries += options.file != nullptr ? tries_for_a_server : 1) {
    limit_tries(tries);
    std::vector<pg::Rows> answers = pg::read_all(connection, statements, options);
    const pg::Rows proof = answers.back();
    const std::lock_guard lock(mutex_);
    if (!ServerReader::advance(server_, proof)) continue;
    if (proof.view(0, ServerReader::advance_column_count) != columns_version_)
      throw TableChanged(fmt::format("{} was altered while it was read", table_));
    answers.pop_back();
    return answers;
  }
}

ServerState ReadProof::server() const {
  const std::lock_guard lock(mutex_);
  return server_;
}

void ReadProof::limit_tries(int tries) {
  if (tries >= tries_for_a_server)
    throw OtherServer("the reads of a poll were answered by different servers");
}

}  // namespace rowcall
