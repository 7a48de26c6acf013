#include "core/pg/hosts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "core/log.hpp"
#include "core/pg/failure.hpp"

namespace rowcall::pg {
namespace {

// A host that has not answered by then no longer holds up the attempt on the next one.
constexpr Duration head_start(1000);
// A standby is taken once no host that might be the primary has answered for this long.
constexpr Duration patience_with_primary(3000);
constexpr Duration pause_between_attempts(1000);
// This is short, because TCP's growing pauses would make a long attempt miss the host's return.
constexpr std::chrono::seconds search_timeout(5);

// What the connections of one process know about the hosts of each connection string.
class KnownHosts {
 public:
  // Never destroyed, since threads that connect may outlive main().
  static KnownHosts& shared() {
    static auto* const known = new KnownHosts;
    return *known;
  }

  std::string last_primary(const Database& database) {
    const std::lock_guard lock(mutex_);
    return entry_of(database).last_primary;
  }

  void note_primary(const Database& database, const std::string& host) {
    const std::lock_guard lock(mutex_);
    Entry& entry = entry_of(database);
    entry.last_primary = host;
    if (const auto search = std::exchange(entry.search, {}).lock()) {
      search->found = true;
      log::write(log::Level::info, {}, fmt::format("database \"{}\" has a primary again", database.name));
    }
  }

  // Gives the search that is under way, or else registers and gives `fresh`.
  std::shared_ptr<PrimarySearch> search_or(const Database& database, std::shared_ptr<PrimarySearch> fresh) {
    const std::lock_guard lock(mutex_);
    Entry& entry = entry_of(database);
    if (auto search = entry.search.lock()) return search;
    entry.search = fresh;
    return fresh;
  }

 private:
  struct Entry {
    std::string last_primary;
    std::weak_ptr<PrimarySearch> search;
  };

  Entry& entry_of(const Database& database) { return entries_[database.connection.without_password()]; }

  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

// The attempts of one connect_to_best_host(). Each has a thread, which is left behind if it loses.
struct HostRace {
  struct Attempt {
    std::unique_ptr<Link> link;
    bool is_standby = false;
    std::optional<std::string> failure;

    bool has_answered() const { return link || failure; }
    bool is_primary() const { return link && !is_standby; }
    bool is_fallback() const { return link && is_standby; }
  };

  explicit HostRace(std::size_t hosts) : attempts(hosts) {}

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Attempt> attempts;
  bool is_over = false;
};

HostRace::Attempt attempt_host(const Database& database, const std::string& host) {
  try {
    auto link = std::make_unique<Link>(database, host);
    const bool is_standby = link->is_standby(database.timeout);
    return {std::move(link), is_standby};
  } catch (const std::exception& failure) {
    return {.failure = failure.what()};
  }
}

// A host that refuses is tried again, since it may be back long before a silent one has timed out.
void run_in_race(HostRace& race, std::size_t index, const Database& database, const std::string& host) {
  for (;;) {
    HostRace::Attempt attempt = attempt_host(database, host);
    const bool failed = !attempt.link;
    std::unique_lock lock(race.mutex);
    if (race.is_over) return;
    race.attempts[index] = std::move(attempt);
    race.changed.notify_all();
    if (!failed || race.changed.wait_for(lock, pause_between_attempts, [&] { return race.is_over; })) return;
  }
}

// Gives what each host had answered by the time that a choice could be made.
std::vector<HostRace::Attempt> race_hosts(const Database& database, const std::vector<std::string>& hosts) {
  using Attempt = HostRace::Attempt;
  const auto race = std::make_shared<HostRace>(hosts.size());
  const auto any = [&](auto test) { return std::ranges::any_of(race->attempts, test); };
  const auto is_decided = [&] {
    return any(&Attempt::is_primary) || std::ranges::all_of(race->attempts, &Attempt::has_answered);
  };
  const auto finish = [&] {
    race->is_over = true;
    race->changed.notify_all();
    return std::move(race->attempts);
  };

  std::unique_lock lock(race->mutex);
  try {
    for (std::size_t index = 0; index < hosts.size() && !is_decided(); ++index) {
      std::thread([race, index, database, host = hosts[index]] {
        run_in_race(*race, index, database, host);
      }).detach();
      race->changed.wait_for(lock, head_start,
                             [&] { return is_decided() || race->attempts[index].has_answered(); });
    }
  } catch (const std::exception&) {
    finish();
    throw;
  }
  race->changed.wait_for(lock, patience_with_primary, is_decided);
  race->changed.wait(lock, [&] { return is_decided() || any(&Attempt::is_fallback); });
  return finish();
}

Failure failure_of_all(const Database& database, const std::vector<HostRace::Attempt>& attempts) {
  const std::string opening = connect_failure(database.name, "").what();
  std::string causes;
  for (const auto& attempt : attempts) {
    const std::string cause = attempt.failure.value_or("");
    causes += cause.substr(cause.starts_with(opening) ? opening.size() : 0) + "\n";
  }
  return connect_failure(database.name, causes);
}

struct LoggingIn {
  Database database;  // With the connection string of the moment.
  Login::Value login;
};

// Throws Failure.
LoggingIn with_current_login(const Database& database) {
  LoggingIn current{database};
  if (!database.connection.login) return current;
  try {
    current.login = database.connection.login->current(database.timeout);
  } catch (const Error& error) {
    throw connect_failure(database.name, error.what());
  }
  current.database.connection = current.login->connection;
  return current;
}

// libpq gives no SQLSTATE here. In every language, it puts two spaces after the severity of a server's
// message.
bool may_be_refused_login(const Failure& failure) {
  return std::string_view(failure.what()).find(":  ") != std::string_view::npos;
}

// Splits the text into words, and the single characters between them.
std::vector<std::string_view> words_and_gaps(std::string_view text) {
  const auto in_word = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '_' || c == '-';
  };
  std::vector<std::string_view> pieces;
  for (; !text.empty(); text.remove_prefix(pieces.back().size()))
    pieces.push_back(
        text.substr(0, std::max<std::ptrdiff_t>(std::ranges::find_if_not(text, in_word) - text.begin(), 1)));
  return pieces;
}

// libpq and the server quote a string's values, whole or in part, and a command may have printed anything.
// They are masked only here, since a name such as "shop" or "5432" must stay readable elsewhere.
Failure without_printed_words(const Failure& failure, const Database& database, const Login::Version& login) {
  constexpr std::size_t shortest_cut_word = 16;  // The server cuts long names short.
  std::set<std::string_view> printed;
  bool in_value = false;
  bool is_escaped = false;
  for (const std::string_view piece : words_and_gaps(login.without_password)) {
    if (piece == "'" && !is_escaped) in_value = !in_value;
    is_escaped = piece == "\\" && !is_escaped;
    if (in_value && (piece.size() > 1 || std::isalnum(static_cast<unsigned char>(piece[0])) != 0))
      printed.insert(piece);
  }
  std::string_view causes = failure.what();
  if (const std::string own = connect_failure(database.name, "").what(); causes.starts_with(own))
    causes.remove_prefix(own.size());
  std::string masked;
  for (const std::string_view piece : words_and_gaps(causes)) {
    const bool is_printed = std::ranges::any_of(printed, [&](std::string_view word) {
      return word == piece || (piece.size() >= shortest_cut_word && word.starts_with(piece));
    });
    masked += is_printed ? secret_mask : piece;
  }
  return connect_failure(database.name, masked);
}

// The link to a standby stays open, so that asking it costs no new session.
void search_host(const std::weak_ptr<PrimarySearch>& search, const Database& database,
                 const Database& known_as, const std::string& host) {
  const auto is_wanted = [&] {
    const auto held = search.lock();
    return held && !held->found;
  };
  const auto options = fmt::format("{} connect_timeout={}", host, search_timeout.count());
  std::unique_ptr<Link> link;
  for (;;) {
    std::this_thread::sleep_for(pause_between_attempts);
    if (!is_wanted()) return;
    try {
      if (!link) link = std::make_unique<Link>(with_current_login(database).database, options);
      if (link->is_standby(search_timeout)) continue;
      if (is_wanted()) KnownHosts::shared().note_primary(known_as, host);
      return;
    } catch (const std::exception&) {
      link.reset();
    }
  }
}

ChosenHost choose_host(const Database& database) {
  auto [hosts, in_random_order] = database.connection.hosts_to_choose_from();
  if (hosts.empty()) return {std::make_unique<Link>(database)};
  if (in_random_order) {
    std::ranges::shuffle(hosts, std::random_device());
  } else if (const auto last = std::ranges::find(hosts, KnownHosts::shared().last_primary(database));
             last != hosts.end()) {
    // Dead hosts before it cost no time, and of two primaries every connection takes the same.
    std::rotate(hosts.begin(), last, last + 1);
  }

  auto attempts = race_hosts(database, hosts);
  if (const auto primary = std::ranges::find_if(attempts, &HostRace::Attempt::is_primary);
      primary != attempts.end()) {
    KnownHosts::shared().note_primary(database, hosts[primary - attempts.begin()]);
    return {std::move(primary->link)};
  }
  const auto standby = std::ranges::find_if(attempts, &HostRace::Attempt::is_fallback);
  if (standby == attempts.end()) throw failure_of_all(database, attempts);
  return {std::move(standby->link), true};
}

ChosenHost log_in_at_best_host(const Database& database, const LoggingIn& current) try {
  ChosenHost host = choose_host(current.database);
  host.login = current.login;
  return host;
} catch (const Failure& failure) {
  if (!current.login || !database.connection.login->is_fetched()) throw;
  throw without_printed_words(failure, database, *current.login);
}

}  // namespace

ChosenHost connect_to_best_host(const Database& database) {
  LoggingIn current = with_current_login(database);
  for (bool is_first = true;; is_first = false) {
    try {
      return log_in_at_best_host(database, current);
    } catch (const Failure& failure) {
      if (!current.login || !may_be_refused_login(failure)) throw;
      database.connection.login->note_refused(*current.login);
      if (!is_first) throw;
      const Login::Value refused = current.login;
      current = with_current_login(database);
      if (current.login == refused) throw;
    }
  }
}

Failure no_primary_failure(const Database& database) {
  return connect_failure(database.name, "none of its hosts answers as a primary");
}

std::shared_ptr<const PrimarySearch> PrimarySearch::join(const Database& database) {
  const auto fresh = std::make_shared<PrimarySearch>();
  const Database current = with_current_login(database).database;
  auto search = KnownHosts::shared().search_or(current, fresh);
  if (search != fresh) return search;
  log::write(
      log::Level::warn, {},
      fmt::format("no host of database \"{}\" answers as a primary; reading from a standby until one does",
                  database.name),
      "if a standby is what you want, set target_session_attrs in the connection string");
  const HostChoice choice = current.connection.hosts_to_choose_from();
  for (const std::string& host : choice.hosts)
    std::thread(search_host, std::weak_ptr(search), database, current, host).detach();
  return search;
}

}  // namespace rowcall::pg
