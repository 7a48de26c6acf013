#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "core/event/event.hpp"
#include "core/expr/body.hpp"
#include "core/expr/expression.hpp"
#include "core/expr/scope.hpp"
#include "core/pg/connection.hpp"
#include "core/settings/section.hpp"
#include "core/time.hpp"
#include "sinks/envelope.hpp"

namespace rowcall {

// How a try ended for one event. Sinks only classify; retries and back-off belong to agent/delivery/.
struct Outcome {
  enum class Kind {
    delivered,
    skipped,  // Finished with nothing to do; `reason` says why.
    // These three spend no try: the sink backs off and resumes in order.
    unreachable,
    // The receiver did answer, as it does in an outage. One event can draw that too, as a huge value draws
    // "out of memory".
    suspected_outage,
    rate_limited,  // The same, and it says that it gets too many requests.
    // These four spend a try.
    failed,
    failed_together,  // One event may have spoilt the try, so a batch is first split to find it.
    failed_for_good,  // It is not retried by itself, so its entity's later events go on.
    rejected,         // The same for the try as a whole, so a batch is split to find the bad events.
    // The try ran out of time before this event's turn. The run goes back unchanged and spends no try. For
    // the first event of a try it counts as unreachable, so that a sink which gets nowhere backs off.
    not_attempted,
    out_of_turn,  // The try was held up past its turn of the `rate`. Its runs go back for another.
    put_off,      // No sink gives this. It is what the agent makes of an outage that `is_of_table`.
  };

  Kind kind = Kind::delivered;
  Reason reason;
  std::optional<Duration> retry_after;  // The pause that the receiver asked for.
  std::string answer;  // For delivered, if the message wants it: a body, a command's output, or rows as JSON.
  bool is_of_table = false;  // An outage that concerns only the event's table.

  Outcome of_table() && {
    is_of_table = true;
    return std::move(*this);
  }
  bool pauses_sink() const { return kind >= Kind::unreachable && kind <= Kind::rate_limited; }
  bool has_failed() const { return kind >= Kind::failed && kind <= Kind::rejected; }
  bool has_failed_for_good() const { return kind == Kind::failed_for_good || kind == Kind::rejected; }

  static Outcome delivered() { return {}; }
  static Outcome skipped(Reason why) { return {Kind::skipped, std::move(why)}; }
  static Outcome no_lines() { return skipped("the body has no lines"); }
  static Outcome failed(Reason why) { return {Kind::failed, std::move(why)}; }
  static Outcome failed_together(Reason why) { return {Kind::failed_together, std::move(why)}; }
  static Outcome failed_for_good(Reason why) { return {Kind::failed_for_good, std::move(why)}; }
  static Outcome rejected(Reason why) { return {Kind::rejected, std::move(why)}; }
  static Outcome not_attempted(Reason why) { return {Kind::not_attempted, std::move(why)}; }
  static Outcome out_of_turn() { return {Kind::out_of_turn}; }
  static Outcome suspected_outage(Reason why) { return {Kind::suspected_outage, std::move(why)}; }
  static Outcome unreachable(Reason why, std::optional<Duration> pause = std::nullopt) {
    return {Kind::unreachable, std::move(why), pause};
  }
};

// A try whose answer is wanted fails if that answer is longer.
constexpr std::size_t most_answer_bytes = std::size_t{1} << 20;

struct SinkVersion;

// One event, with its templates rendered for one sink.
struct Message {
  const Event* event = nullptr;  // Outlives the try.
  int attempt = 1;
  bool wants_answer = false;  // A later step of the job reads Outcome::answer.
  bool has_sibling = false;   // The job has another sink of this type, which may have the same destination.
  bool job_watches_changes = false;  // Updates or deletes.
  std::string body;
  std::vector<std::optional<std::string>> fields;  // The sink's own: a URL, a topic, parameters.
  std::any content;                                // The sink's own, for what is no list of texts: a mail.
  bool has_no_lines = false;                       // Its body is NDJSON of an empty array, so it is skipped.
  std::vector<std::string> excluded;               // For a mirror: the columns that the job keeps out.
  std::shared_ptr<const SinkVersion> version;      // See renewing_sink.hpp.

  // Throws Error.
  void render_body(const Body& of_sink, Scope& scope) {
    of_sink.render(scope, body);
    has_no_lines = body.empty() && of_sink.format() == BodyFormat::ndjson;
  }
};

// Makes tries for one job and sink, up to `concurrency` at once. Used by one thread at a time, and destroyed
// only with no try in flight. It connects when it needs to, and never throws.
class Channel {
 public:
  struct Finished {
    std::uint64_t ticket = 0;
    std::vector<Outcome> outcomes;  // One for each message.
  };

  virtual ~Channel() = default;
  // Begins a try, which ends within the sink's `timeout`. The messages stay valid until it is collected.
  virtual void start(std::uint64_t ticket, std::span<const Message> messages) = 0;
  // The tries that have ended, as soon as there is one. May give none after `patience`, or take longer if
  // there is no room for another try anyway.
  virtual std::vector<Finished> collect(Duration patience) = 0;
};

class MirrorSources;

// What the agent offers the sink of one job. Thread-safe; outlives the channel. Throws Error.
class SinkHost {
 public:
  // A key and its new value. Without a value, the key is deleted.
  using Entry = std::pair<std::string, std::optional<std::string>>;

  virtual ~SinkHost() = default;
  virtual const std::string& job() const = 0;
  // A preview must then connect to nothing.
  virtual bool is_offline() const { return false; }

  // Values that last across runs and restarts. All of one remember() are saved together.
  virtual std::vector<std::optional<std::string>> recall(const std::vector<std::string>& keys) = 0;
  virtual void remember(const std::vector<Entry>& values) = 0;

  // Runs `write` and commits, keeping what the agent needs to know the written rows as `cause`'s doing.
  virtual void commit_write(pg::Transaction& transaction, const Event& cause,
                            const std::function<void()>& write) = 0;
  // The same for the writes of several events. False, with nothing committed, if they must be told apart.
  virtual bool commit_shared(pg::Transaction& /*transaction*/, const std::function<void()>& /*write*/) {
    return false;
  }
  // False while no job seems to watch what this sink writes, so that commit_shared() is worth trying.
  virtual bool tracks_writes() const { return true; }
  // Gives each name that a column of the job's table has lost and none has now, with the column's present
  // name. That is empty if it was dropped.
  virtual std::map<std::string, std::string> lost_names(const std::string& /*table*/) { return {}; }
  // For a mirror: the tables behind all mirrors in the sink's database. Null if they are not to be had.
  virtual MirrorSources* mirror_sources() { return nullptr; }
};

// What one job sends to a sink, as `rowcall check` has found it.
struct SinkUse {
  struct Table {
    Origin origin;
    std::vector<std::string> columns;   // Those that its rows have.
    bool stands_for_many = false;       // It is one of a pattern's tables.
    std::vector<std::string> excluded;  // The columns that the job keeps out.
  };

  std::vector<Table> tables;
  bool has_deletes = false;
  bool has_imports = false;
  bool wants_answer = false;
  const pg::Database* database = nullptr;  // The job's.
};

// The columns that a destination has, by name, for the rows of each table of a job. With each goes a text
// that changes if the column is made anew.
using HeldColumns = std::map<std::string, std::map<std::string, std::string>>;

// The settings of one type of sink. Immutable, and shared by all its jobs and threads.
class Sink {
 public:
  struct Traits {
    std::size_t events_per_try = 1;
    bool fails_singly = false;  // A try may fail for some events and deliver later ones.
    bool keeps_latest = false;  // It has `latest` without saying so.
    // The receiver may write to the job's table, and such a write cannot be told from anyone else's.
    bool may_write_back = false;
    bool has_rules_table = false;
    bool is_mirror = false;
  };

  virtual ~Sink() = default;
  virtual Traits traits() const = 0;

  // Fills in the body and the fields of a new message. Throws Error, which fails this event's try alone.
  virtual void render(Scope& scope, Message& message) const = 0;
  virtual std::unique_ptr<Channel> open(SinkHost& host) const = 0;

  // For `rowcall test`: what a try would do, as lines of text without secrets. Sends and saves nothing.
  virtual std::string preview(const Message& message, SinkHost& host) const = 0;
  // For `rowcall check`: whatever can be found out about the destination without delivering anything.
  virtual std::vector<Problem> check() const = 0;
  // The same for what depends on the job. It leaves out what check() reports.
  virtual std::vector<Problem> check_use(const SinkUse& /*use*/) const { return {}; }

  // For a destination that drops the columns which it lacks, so that one which it gains has to be filled. It
  // is asked every few seconds, and leaves out a table that has no place there. Throws Error.
  virtual std::optional<HeldColumns> held_columns(const std::vector<std::string>& /*tables*/) const {
    return std::nullopt;
  }
  // The database that it writes to, if any.
  virtual const pg::Database* writes_to() const { return nullptr; }
  // For a mirror: the table there that gets the rows of this one.
  virtual std::optional<pg::QualifiedName> mirror_of(const pg::QualifiedName& /*table*/) const {
    return std::nullopt;
  }
};

// The keys that every [sinks.NAME] has.
struct SinkSettings {
  std::string name;
  std::string type;
  Place place;
  Body body;
  Envelope envelope = Envelope::none;
  bool body_is_default = true;  // False also for the types that take no body.
  std::optional<Expression> when;
  std::vector<Duration> retry;
  std::optional<Duration> give_up_after;
  Duration timeout{};
  std::size_t concurrency = 1;
  bool block_on_failure = false;
  std::size_t batch = 1;
  bool takes_batch = false;
  std::vector<NameUse> names;

  std::optional<Stopwatch::duration> gap;  // Between two requests, messages or commands, from `rate`.
  std::optional<Duration> batch_wait;
  std::string after;  // The sink that has to deliver an event first; empty without one.
  bool reads_answer = false;
  // The destination holds each row's newest version, so it must never be left with an older one.
  bool latest = false;

  // A row that no event brings has had no first step, and so no answer.
  bool takes_refills() const { return latest && !reads_answer; }
};

// What check() reports of a sink.
inline Problem problem_of(const SinkSettings& settings, const Error& error) {
  return {Problem::Severity::error, settings.place, "sink \"" + settings.name + "\": " + error.reveal(),
          error.hint()};
}

struct SinkConfig : SinkSettings {
  std::shared_ptr<const Sink> sink;

  bool is_mirror() const { return sink && sink->traits().is_mirror; }
  bool has_rules_table() const { return sink && sink->traits().has_rules_table; }
};

// What a type of sink parses its own keys from. Problems go to the section.
struct SinkInput {
  Section& section;
  const SinkSettings& settings;
  const std::vector<pg::Database>& databases;
};

}  // namespace rowcall
