#include "core/pg/pipeline.hpp"

#include <libpq-fe.h>
#include <poll.h>

#include <cstdlib>
#include <thread>
#include <utility>

namespace rowcall::pg {
namespace {

using ResultHandle = Handle<PGresult, PQclear>;

void add_cells(const PGresult* result, std::vector<std::string_view>& cells) {
  const int size = PQntuples(result);
  const int width = PQnfields(result);
  cells.reserve(static_cast<std::size_t>(size) * width);
  for (int row = 0; row < size; ++row) {
    for (int column = 0; column < width; ++column) {
      const int length = PQgetlength(result, row, column);
      const bool is_null = length == 0 && PQgetisnull(result, row, column) != 0;
      cells.push_back(is_null ? std::string_view()
                              : std::string_view(PQgetvalue(result, row, column), length));
    }
  }
}

PGresult* next_result(PGconn* connection, const Request& request) {
  while (request.is_unhurried && PQisBusy(connection) != 0) {
    pollfd socket{PQsocket(connection), POLLIN, 0};
    if (::poll(&socket, 1, 0) == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (PQconsumeInput(connection) == 0) break;
  }
  return PQgetResult(connection);
}

ErrorFields fields_of(const PGresult* result) {
  const auto field = [&](int code) {
    const char* text = PQresultErrorField(result, code);
    return std::string(text != nullptr ? text : "");
  };
  if (field(PG_DIAG_SQLSTATE).empty()) return {PQresultErrorMessage(result)};
  return {.message = field(PG_DIAG_MESSAGE_PRIMARY),
          .sqlstate = field(PG_DIAG_SQLSTATE),
          .hint = field(PG_DIAG_MESSAGE_HINT),
          .routine = field(PG_DIAG_SOURCE_FUNCTION),
          .has_position = !field(PG_DIAG_STATEMENT_POSITION).empty(),
          .has_context = !field(PG_DIAG_CONTEXT).empty()};
}

// Without a result that has failed, the error is libpq's own.
[[noreturn]] void fail(PGconn* connection, const std::optional<ErrorFields>& failure = {}) {
  throw statement_failure(failure.value_or(ErrorFields{PQerrorMessage(connection)}),
                          PQstatus(connection) != CONNECTION_BAD);
}

std::vector<Rows::Column> columns_of(const PGresult* result) {
  std::vector<Rows::Column> columns;
  columns.reserve(PQnfields(result));
  for (int column = 0; column < PQnfields(result); ++column)
    columns.push_back({PQfname(result, column), PQftype(result, column)});
  return columns;
}

// Reads all results of one request. Gives nothing if it has failed or was left out.
std::optional<Rows> receive(PGconn* connection, const Request& request, std::optional<ErrorFields>& failure) {
  if (request.file != nullptr) PQsetSingleRowMode(connection);
  std::optional<Rows> rows;
  std::vector<std::string_view> cells;
  while (ResultHandle result{next_result(connection, request)}) {
    const ExecStatusType status = PQresultStatus(result.get());
    cells.clear();
    add_cells(result.get(), cells);
    if (status == PGRES_SINGLE_TUPLE) {
      request.file->append(cells);
    } else if (status == PGRES_TUPLES_OK || status == PGRES_COMMAND_OK || status == PGRES_EMPTY_QUERY) {
      const int size = PQntuples(result.get());
      const std::int64_t affected = std::strtoll(PQcmdTuples(result.get()), nullptr, 10);
      auto columns = PQpipelineStatus(connection) == PQ_PIPELINE_OFF ? columns_of(result.get())
                                                                     : std::vector<Rows::Column>();
      rows.emplace(std::move(result), std::exchange(cells, {}), size, affected, std::move(columns));
    } else if (status == PGRES_COPY_IN || status == PGRES_COPY_OUT) {
      // libpq would give this result for ever. The connection is of no more use, as the next statement finds.
      fail(connection, ErrorFields{"COPY cannot read from the agent or write to it"});
    } else {
      if (!failure && status != PGRES_PIPELINE_ABORTED) failure = fields_of(result.get());
      if (PQstatus(connection) == CONNECTION_BAD) return std::nullopt;
    }
  }
  return rows;
}

Rows await_rows(PGconn* connection, bool is_sent, std::string_view statement) {
  std::optional<ErrorFields> failure;
  std::optional<Rows> rows = is_sent ? receive(connection, {}, failure) : std::nullopt;
  if (failure) failure->statement = statement;
  if (failure || !rows) fail(connection, failure);
  return std::move(*rows);
}

bool send_text(PGconn* connection, const Sql& statement) {
  const std::vector<const char*> values = values_of(statement);
  return PQsendQueryParams(connection, statement.text().c_str(), static_cast<int>(values.size()), nullptr,
                           values.data(), nullptr, nullptr, 0) != 0;
}

// With a name, this runs the statement that has it.
bool send_binary(PGconn* connection, const BinaryStatement& statement, const char* name) {
  constexpr int binary = 1;
  std::vector<const char*> values;
  std::vector<int> sizes;
  for (const auto& value : statement.values) {
    values.push_back(value ? value->data() : nullptr);
    sizes.push_back(value ? static_cast<int>(value->size()) : 0);
  }
  const auto count = static_cast<int>(values.size());
  const std::vector formats(values.size(), binary);
  if (name != nullptr)
    return PQsendQueryPrepared(connection, name, count, values.data(), sizes.data(), formats.data(),
                               binary) != 0;
  return PQsendQueryParams(connection, statement.text.c_str(), count, statement.types.data(), values.data(),
                           sizes.data(), formats.data(), binary) != 0;
}

// Sends the requests of one pipeline, and prepares those that are to be kept.
class PipelineSender {
 public:
  PipelineSender(PGconn* connection, KeptStatements* kept) : connection_(connection), kept_(kept) {}

  bool send(const Request& request) {
    const BinaryStatement* const binary = request.binary;
    const BinaryStatement* const previous = std::exchange(unnamed_, nullptr);
    std::string& new_name = new_names.emplace_back();
    if (kept_ != nullptr && request.is_kept()) {
      const std::string text = binary != nullptr ? binary->text : request.statement.text();
      const std::vector<unsigned> types = binary != nullptr ? binary->types : std::vector<unsigned>();
      if (const auto name = kept_->name_for(text + '\0' + std::string(types.begin(), types.end()))) {
        if (name->is_new) new_name = name->text;
        if (name->is_new && PQsendPrepare(connection_, name->text.c_str(), text.c_str(),
                                          static_cast<int>(types.size()), types.data()) == 0)
          return false;
        return binary != nullptr ? send_binary(connection_, *binary, name->text.c_str())
                                 : send_kept(request.statement, name->text);
      }
    }
    if (binary == nullptr) return send_text(connection_, request.statement);
    // The unnamed statement lasts until the next one, so a repeat needs no parsing, also behind a pooler.
    unnamed_ = binary;
    const bool is_repeat =
        previous != nullptr && previous->text == binary->text && previous->types == binary->types;
    return send_binary(connection_, *binary, is_repeat ? "" : nullptr);
  }

  // For each request: the name under which it was prepared just before it, or none.
  std::vector<std::string> new_names;

 private:
  bool send_kept(const Sql& statement, const std::string& name) {
    const std::vector<const char*> values = values_of(statement);
    return PQsendQueryPrepared(connection_, name.c_str(), static_cast<int>(values.size()), values.data(),
                               nullptr, nullptr, 0) != 0;
  }

  PGconn* connection_;
  KeptStatements* kept_;
  const BinaryStatement* unnamed_ = nullptr;
};

}  // namespace

std::vector<const char*> values_of(const Sql& statement) {
  std::vector<const char*> values;
  values.reserve(statement.params().size());
  for (const auto& value : statement.params()) {
    // libpq would cut the value short there.
    if (value && value->find('\0') != std::string::npos) {
      throw Failure(Failure::Kind::refused, "a value holds a NUL character, which PostgreSQL cannot store",
                    "22021");
    }
    values.push_back(value ? value->c_str() : nullptr);
  }
  return values;
}

void run_text(PGconn* connection, const std::string& statements) {
  await_rows(connection, PQsendQuery(connection, statements.c_str()) != 0, statements);
}

Rows run_statement(PGconn* connection, const Sql& statement) {
  return await_rows(connection, send_text(connection, statement), statement.text());
}

void run_copy(pg_conn* connection, const Sql& statement, const CopyData& data) {
  if (!send_text(connection, statement)) fail(connection);
  if (const ResultHandle begun{PQgetResult(connection)}; PQresultStatus(begun.get()) != PGRES_COPY_IN) {
    while (ResultHandle{PQgetResult(connection)}) {
    }
    fail(connection, fields_of(begun.get()));
  }
  bool is_sent = true;
  for (std::string_view piece; is_sent && !(piece = data()).empty();)
    is_sent = PQputCopyData(connection, piece.data(), static_cast<int>(piece.size())) == 1;
  await_rows(connection, is_sent && PQputCopyEnd(connection, nullptr) == 1, {});
}

void run_pipeline(PGconn* connection, std::span<const Request> requests, KeptStatements* kept,
                  const std::function<void(Rows)>& answered) {
  bool is_sent = PQenterPipelineMode(connection) != 0;
  PipelineSender sender(connection, kept);
  for (const Request& request : requests)
    is_sent = is_sent && sender.send(request) && (!request.is_timed || PQsendFlushRequest(connection) != 0);
  if (!is_sent || PQpipelineSync(connection) == 0) fail(connection);

  std::optional<ErrorFields> failure;
  for (auto name = sender.new_names.begin(); const Request& request : requests) {
    if (!name->empty() && !receive(connection, {}, failure)) kept->forget(*name);
    ++name;
    if (std::optional<Rows> rows = receive(connection, request, failure)) answered(std::move(*rows));
    if (PQstatus(connection) == CONNECTION_BAD) fail(connection, failure);
  }
  const ResultHandle sync{PQgetResult(connection)};
  if (PQexitPipelineMode(connection) == 0 || failure) fail(connection, failure);
}

}  // namespace rowcall::pg
