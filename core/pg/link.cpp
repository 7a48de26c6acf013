#include "core/pg/link.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <list>
#include <pqxx/connection>
#include <pqxx/nontransaction>
#include <pqxx/notification>
#include <pqxx/prepared_statement>
#include <pqxx/result>
#include <pqxx/version>
#if PQXX_VERSION_MAJOR >= 7
#include <pqxx/pqxx>
#endif

#include "core/pg/messages.hpp"
#include "core/pg/watchdog.hpp"
#include "core/settings/units.hpp"

// What libpqxx 6.4 and 7 have in common is marked as deprecated in one or the other.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace rowcall::pg {
namespace {

// Lets the server's own time-out, which keeps the connection, come first.
constexpr Duration grace(1000);

// Of two equal keys the later one counts, so the operator can change all but the encoding.
std::string full_conninfo(const Database& database, const std::string& overrides) {
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(database.timeout).count();
  return fmt::format(
      "fallback_application_name=rowcall connect_timeout={} keepalives_idle=60 keepalives_interval=10 "
      "keepalives_count=3 {} {} client_encoding=UTF8",
      std::max<std::int64_t>(seconds, 2), database.connection.conninfo.reveal(), overrides);
}

class Receiver : public pqxx::notification_receiver {
 public:
  Receiver(pqxx::connection& connection, const std::string& name, std::vector<std::string>& heard)
      : pqxx::notification_receiver(connection, name), heard_(heard) {}

  void operator()(const std::string& /*payload*/, int /*pid*/) override {
    if (std::ranges::find(heard_, channel()) == heard_.end()) heard_.push_back(channel());
  }

 private:
  std::vector<std::string>& heard_;
};

}  // namespace

struct Rows::Result {
  // Each row or field that libpqxx hands out costs atomic operations, but its iterators move for free.
  explicit Result(const pqxx::result& result) : rows(result), width(rows.columns()) {
    cells.reserve(rows.size() * width);
    for (auto row = rows.begin(), end = rows.end(); row != end; ++row) {
      auto field = row->begin();
      for (std::size_t column = 0; column < width; ++column, ++field) {
        cells.push_back(field.is_null() ? std::string_view() : std::string_view(field.c_str(), field.size()));
      }
    }
  }

  pqxx::result rows;
  std::size_t width;
  std::vector<std::string_view> cells;  // NULL has no data.
};

int Rows::size() const {
  return result_ ? static_cast<int>(result_->rows.size()) : 0;
}

std::int64_t Rows::affected() const {
  return result_ ? static_cast<std::int64_t>(result_->rows.affected_rows()) : 0;
}

int Rows::columns() const {
  return result_ ? static_cast<int>(result_->width) : 0;
}

std::string Rows::column_name(int column) const {
  return result_->rows.column_name(column);
}

std::int64_t Rows::column_type(int column) const {
  return result_->rows.column_type(column);
}

bool Rows::is_null(int row, int column) const {
  return view(row, column).data() == nullptr;
}

std::string_view Rows::view(int row, int column) const {
  return result_->cells[row * result_->width + column];
}

std::optional<std::string> Rows::maybe(int row, int column) const {
  if (is_null(row, column)) return std::nullopt;
  return text(row, column);
}

std::int64_t Rows::integer(int row, int column) const {
  const auto digits = view(row, column);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end()) {
    throw Error(fmt::format("the database gave \"{}\" in place of a whole number", digits));
  }
  return value;
}

struct Link::Parts {
  Parts(const Database& database, const std::string& overrides)
      : connection(full_conninfo(database, overrides)), socket(connection.sock()) {
    // Only the verbose form has the SQLSTATE of every error; libpqxx drops some.
#if PQXX_VERSION_MAJOR >= 7
    connection.set_verbosity(pqxx::error_verbosity::verbose);
#else
    connection.set_verbosity(pqxx::connection::verbose);
    connection.inhibit_reactivation(true);
#endif
  }

  pqxx::nontransaction& statements() {
    if (!work) work.emplace(connection);
    return *work;
  }

  template <typename Call>
  void within(Duration limit, const Call& call) {
    socket.arm(Stopwatch::now() + limit + grace);
    try {
      call();
    } catch (const std::exception& failure) {
      socket.disarm();
      if (socket.expired()) {
        throw Failure(Failure::Kind::timeout, "the database did not answer within " + format_duration(limit));
      }
      throw statement_failure(failure.what(), connection.is_open());
    }
    socket.disarm();
  }

  pqxx::connection connection;
  WatchedSocket socket;
  std::vector<std::string> heard;
  std::list<Receiver> receivers;
  std::optional<pqxx::nontransaction> work;
};

Link::Link(const Database& database, const std::string& overrides) {
  try {
    parts_ = std::make_unique<Parts>(database, overrides);
  } catch (const std::exception& failure) {
    throw connect_failure(database.name, failure.what());
  }
}

Link::~Link() {
  // A receiver's destructor sends UNLISTEN, and would wait for the answer.
  if (!parts_->receivers.empty()) shut_down();
}

void Link::run(const std::string& statements, Duration limit) {
  parts_->within(limit, [&] { parts_->statements().exec(statements); });
}

Rows Link::query(const Sql& sql, Duration limit) {
  std::vector<const char*> values;
  values.reserve(sql.params().size());
  for (const auto& value : sql.params()) {
    // libpq would cut the value short there.
    if (value && value->find('\0') != std::string::npos) {
      throw Failure(Failure::Kind::refused, "a value holds a NUL character, which PostgreSQL cannot store",
                    "22021");
    }
    values.push_back(value ? value->c_str() : nullptr);
  }
  Rows rows;
  parts_->within(limit, [&] {
#if PQXX_VERSION_MAJOR >= 7
    pqxx::params params;
    for (const char* value : values) value != nullptr ? params.append(pqxx::zview(value)) : params.append();
#else
    const auto params = pqxx::prepare::make_dynamic_params(values);
#endif
    rows.result_ = std::make_shared<Rows::Result>(parts_->statements().exec_params(sql.text(), params));
  });
  return rows;
}

void Link::listen(const Identifier& channel, Duration limit) {
  parts_->within(limit, [&] {
    // A receiver hides the failure of its own LISTEN.
    pqxx::nontransaction(parts_->connection).exec("LISTEN " + channel.quoted());
    parts_->receivers.emplace_back(parts_->connection, channel.name(), parts_->heard);
  });
}

std::vector<std::string> Link::notified(Duration patience) {
  if (parts_->heard.empty()) {
    parts_->within(patience, [&] {
      parts_->connection.await_notification(patience.count() / 1000, patience.count() % 1000 * 1000);
    });
  }
  return std::exchange(parts_->heard, {});
}

void Link::ping(Duration limit) {
  parts_->within(limit, [&] { pqxx::nontransaction(parts_->connection).exec("SELECT 1"); });
}

bool Link::is_standby(Duration limit) {
  bool in_recovery = false;
  try {
    parts_->within(limit, [&] {
      pqxx::nontransaction work(parts_->connection);
      in_recovery = !work.exec("SELECT 1 WHERE pg_catalog.pg_is_in_recovery()").empty();
    });
  } catch (const Failure& failure) {
    if (failure.kind() != Failure::Kind::refused) throw;
  }
  return in_recovery;
}

bool Link::is_open() const {
  return parts_->connection.is_open() && !parts_->socket.expired();
}

void Link::shut_down() const {
  parts_->socket.shut_down();
}

}  // namespace rowcall::pg
