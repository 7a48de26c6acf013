#include "core/pg/login.hpp"

#include <utility>

#include "core/error.hpp"
#include "core/log.hpp"

namespace rowcall::pg {
namespace {

constexpr Duration between_looks = std::chrono::seconds(1);

}  // namespace

Login::Sources Login::sources() const {
  const std::lock_guard lock(mutex_);
  return sources_;
}

std::string Login::identity() const {
  const Sources from = sources();
  return from.connection->identity + '\n' + (from.password ? from.password->identity : "");
}

Login::Value Login::current(Duration patience) {
  const Sources from = sources();
  SecretSource::Value written = from.connection->current(patience);
  return version_of(std::move(written), from.password ? from.password->current(patience) : nullptr);
}

Login::Value Login::version_of(SecretSource::Value written, SecretSource::Value password) {
  const std::lock_guard lock(mutex_);
  if (latest_ && written == refused_move_) written = latest_->written;
  if (latest_ && latest_->written == written && latest_->password == password) return latest_;
  auto next = std::make_shared<Version>();
  next->written = std::move(written);
  next->password = std::move(password);
  next->hiding.collect([&] {
    ConnectionString parsed = ConnectionString::parse(next->written->secret.reveal());
    if (keeps_address_ && latest_ && parsed.address() != latest_->connection.address()) {
      log::write(log::Level::warn, {},
                 "the state's connection string now names another server or database, so the old one is kept",
                 "`state` cannot change in a running service; restart it");
      refused_move_ = std::exchange(next->written, latest_->written);
      parsed = ConnectionString::parse(next->written->secret.reveal());
    }
    next->without_password = parsed.without_password();
    next->database_name = parsed.database_name();
    next->connection = next->password ? parsed.with_password(next->password->secret.reveal()) : parsed;
  });
  return latest_ = std::move(next);
}

std::string Login::database_name(Duration patience) {
  if (const std::lock_guard lock(mutex_); latest_) return latest_->database_name;
  return current(patience)->database_name;
}

void Login::note_refused(const Version& used) {
  const Sources from = sources();
  from.connection->note_refused(used.written);
  if (from.password) from.password->note_refused(used.password);
}

bool Login::is_outdated(const Version& used) {
  std::unique_lock lock(mutex_);
  if (latest_->without_password != used.without_password) return true;
  if (since(looked_) < between_looks) return false;
  looked_ = Stopwatch::now();
  const std::shared_ptr<SecretSource> source = sources_.connection;
  SecretSource::Value password = latest_->password;
  lock.unlock();
  if (source->is_fetched()) return source->is_due();
  try {
    return version_of(source->current({}), std::move(password))->without_password != used.without_password;
  } catch (const Error&) {
    // The file holds no connection string, which the next new connection reports.
    return false;
  }
}

void Login::keep_address() {
  const std::lock_guard lock(mutex_);
  keeps_address_ = true;
}

void Login::adopt(const Login& other) {
  Sources theirs = other.sources();
  const std::lock_guard lock(mutex_);
  sources_ = std::move(theirs);
}

}  // namespace rowcall::pg
