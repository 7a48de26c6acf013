#include "cursor/source.hpp"

#include <fmt/core.h>

#include "cursor/capture_source.hpp"
#include "cursor/poller.hpp"
#include "cursor/read/observation.hpp"
#include "cursor/read/sql_table_reader.hpp"

namespace rowcall {
namespace {

constexpr int most_tries_of_a_poll = 4;

std::string hint_for(const pg::Failure& failure, const TableSpec& spec) {
  // The table has just been described, so only the job's own SQL can name a column that it lacks.
  if (failure.is(pg::Cause::missing_column) && !spec.where.empty())
    return "the job's `where` names it, so edit that and reload; the rows wait meanwhile, and none is lost";
  if (failure.is(pg::Cause::out_of_locks))
    return "the server has no room for more locks; raise its max_locks_per_transaction";
  if (failure.is(pg::Cause::no_right) && failure.hint().empty())
    return "`rowcall check` prints the GRANT that this role needs";
  return failure.hint();
}

// A poller on a server.
class PollingSource final : public Source {
 public:
  PollingSource(TableSpec spec, CursorStore& store, ActivityProbe& probe, PollingParts parts)
      : spec_(std::move(spec)),
        store_(store),
        parts_(std::move(parts)),
        probe_(probe),
        reader_(spec_, probe),
        poller_(spec_, reader_, store) {}

  Generator<Batch> poll(pg::Connection& connection, PollRequest request) override {
    const std::function<Generator<Batch>()> begin = [this, request] { return poller_.poll(request); };
    log_.reset();
    try {
      co_yield run(connection, request, begin);
      if (const CursorValue* maximum = poller_.top_to_check())
        probe_.top_checks().expect(reader_.top_check(*maximum), request.due);
      co_return;
    } catch (const WasCaptured&) {
      log_ = open_capture_source(spec_, store_, parts_);
    }
    co_yield log_->poll(connection, request);
    if (!log_->result().caught_up) co_return;
    log_.reset();
    co_yield run(connection, request, begin);
  }
  Generator<Batch> reset(pg::Connection& connection, PollRequest request, Start start) override {
    return run(connection, request, [this, request, start] { return poller_.reset(request, start); });
  }
  void foresee(pg::Connection& connection, PollRequest request) override {
    for (auto none = run(connection, request, [this, request] { return poller_.foresee(request); });
         none.next();) {
    }
  }
  ChosenRows read_chosen(pg::Connection& connection, PollRequest request, const RowChoice& choice) override {
    ChosenRows chosen;
    for (auto none = run(connection, request, [&] { return poller_.read_chosen(request, choice, chosen); });
         none.next();) {
    }
    return chosen;
  }
  RowTrace trace(pg::Connection& connection, PollRequest request, const std::string& key) override {
    RowTrace trace;
    for (auto none = run(connection, request, [&] { return poller_.trace(request, key, trace); });
         none.next();) {
    }
    return trace;
  }
  Generator<Batch> sweep_slice(pg::Connection& connection, PollRequest request) override {
    return run(connection, request, [this, request] { return poller_.sweep_slice(request); });
  }
  std::optional<OwedSweep> sweep_owed(const PollRequest& request) const override {
    return poller_.sweep_owed(request);
  }
  const TableSpec& spec() const override { return log_ ? log_->spec() : spec_; }
  const PollResult& result() const override { return poller_.result(); }
  const TableShape* shape() const override { return log_ ? log_->shape() : poller_.shape(); }
  SourceStatus status() const override { return log_ ? log_->status() : poller_.progress().status(); }

  // As Sources::prepare_first_polls(). Throws.
  static void prepare(pg::Connection& connection, std::span<PollingSource* const> sources,
                      const PollRequest& request) {
    std::vector<const TableSpec*> specs;
    for (PollingSource* source : sources) {
      source->poller_.load();
      specs.push_back(&source->spec_);
    }
    const auto asked = Stopwatch::now();
    auto entries = read_catalog(connection, specs);
    ActivityProbe& probe = sources[0]->probe_;
    const auto activity = probe.read_since(request.due - request.activity_age, connection);
    std::vector<PollingSource*> observed;
    std::vector<ObservedTable> tables;
    for (auto next = entries.begin(); PollingSource * source : sources) {
      source->early_ = std::make_unique<EarlyAnswers>(EarlyAnswers{asked, std::move(*next++), activity});
      const std::optional<CatalogEntry>& entry = source->early_->entry;
      if (!entry || entry->may_refuse_xmin || entry->has_row_security || !has_cheap_top_check(entry->shape) ||
          !source->poller_.knows(activity->server))
        continue;
      observed.push_back(source);
      tables.push_back({source->spec_, entry->shape, {activity->clock, {}, request.is_one_of_a_series}});
    }
    if (tables.empty()) return;
    std::vector<Observation> all = observe_tables(connection, tables, probe.server_reader());
    for (auto seen = all.begin(); PollingSource * source : observed) {
      if (source->poller_.knows(seen->server)) source->early_->seen = std::move(*seen);
      ++seen;
    }
  }

 private:
  using EarlyAnswers = SqlTableReader::EarlyAnswers;

  Generator<Batch> run(pg::Connection& connection, PollRequest request,
                       std::function<Generator<Batch>()> begin) {
    // All reads of a poll must come from the server that it has checked.
    const pg::Connection::Pin pin(connection);
    for (int tries = 1;; ++tries) {
      const bool is_last = tries == most_tries_of_a_poll;
      // With early answers, a poll is one that has paused after its first steps. That pause is kept short.
      if (early_ && (early_->asked < request.due || since(early_->asked) > std::chrono::seconds(1)))
        early_.reset();
      reader_.use(connection, request.take_turn, std::move(early_));
      try {
        co_yield begin();
        reader_.end_use();
        co_return;
      } catch (const pg::Failure& failure) {
        // A lock that was not granted says nothing against the description.
        using enum pg::Cause;
        if (failure.is(locked)) throw;
        poller_.forget_shape();
        // Since the table was described, it may have been dropped, lost a column, or come to refuse xmin.
        if (tries > 1 || !failure.is(missing_column, missing_table, bad_column_reference))
          throw failure.with_hint(hint_for(failure, spec_));
      } catch (const PutOff&) {
        throw;
      } catch (const TableChanged&) {
        poller_.forget_shape();
        if (is_last) throw;
      } catch (const OtherServer& other) {
        if (is_last)
          throw ServerBehind(
              fmt::format("polling waits, since {}", other.what()),
              "it is tried again; a pooler in session mode would keep each poll on one server");
      } catch (const ServerBehind&) {
        // A pooler may have a server that is further on.
        if (is_last) throw;
      } catch (const Error&) {
        poller_.forget_shape();
        throw;
      }
    }
  }

  TableSpec spec_;
  CursorStore& store_;
  const PollingParts parts_;
  std::unique_ptr<Source> log_;  // Only while a job that had `capture` reads the rest of its log.
  ActivityProbe& probe_;
  SqlTableReader reader_;
  Poller poller_;
  std::unique_ptr<EarlyAnswers> early_;  // For the next call.
};

}  // namespace

SourceStatus SourceStatus::of(const std::string& progress) {
  return Progress::decode(progress).status();
}

std::string without_doubt(const std::string& progress) {
  Progress saved = Progress::decode(progress);
  saved.untold = {};
  saved.doubted_columns.clear();
  saved.server.doubted_from.reset();
  if (saved.capture) {
    saved.capture->gap.clear();
    saved.capture->has_ended = saved.capture->is_dropped;
  }
  return saved.encode();
}

TableMemory memory_in(const std::string& progress) {
  Progress saved = Progress::decode(progress);
  return {std::move(saved.columns),
          saved.server.xmax,
          saved.server.wal,
          saved.capture ? saved.capture->job : "",
          std::move(saved.unfollowed.former),
          saved.partitions.all()};
}

Sources::Sources() : probe_(std::make_unique<ActivityProbe>()) {}
Sources::~Sources() = default;

std::unique_ptr<Source> Sources::open(TableSpec spec, CursorStore& store) {
  const auto open_polling = [this, &store](TableSpec polled) {
    polled.captures = false;
    return open(std::move(polled), store);
  };
  PollingParts parts{probe_->server_reader(), open_polling, std::bind_front(&Sources::commit_mark, this)};
  if (spec.captures) return open_capture_source(std::move(spec), store, std::move(parts));
  return std::make_unique<PollingSource>(std::move(spec), store, *probe_, std::move(parts));
}

void Sources::prepare_first_polls(pg::Connection& connection, std::span<Source* const> sources,
                                  const PollRequest& request) try {
  std::vector<PollingSource*> polling;
  for (Source* source : sources) {
    if (auto* each = dynamic_cast<PollingSource*>(source)) polling.push_back(each);
  }
  if (polling.size() < 2) return;
  const pg::Connection::LockTimeout no_waiting(connection, Duration(2));
  PollingSource::prepare(connection, polling, request);
} catch (const pg::Failure& failure) {
  // Each poll now asks for itself, and so finds out which table is locked, forbidden or gone.
  if (failure.kind() == pg::Failure::Kind::unreachable) throw;
} catch (const Damaged&) {
  // Or whose progress is damaged.
}

std::optional<std::string> Sources::commit_mark(pg::Connection& connection, const PollRequest& request) {
  const auto activity = probe_->read_since(request.due - request.activity_age, connection);
  // A standby's snapshot may stay the same across a commit.
  if (activity->sent < request.due || activity->standby) return std::nullopt;
  const ServerLife& life = activity->server.life;
  return fmt::format("{} {} {} {}", activity->snapshot, life.started, life.timeline,
                     life.recovered_to.value_or(0));
}

Duration Sources::affordable_activity_age() {
  return probe_->time_between_readings();
}

}  // namespace rowcall
