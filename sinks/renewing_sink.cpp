#include "sinks/renewing_sink.hpp"

#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <utility>

#include "sinks/shortage.hpp"

namespace rowcall {

// The sink as one set of secrets makes it.
struct SinkVersion {
  std::vector<SecretSource::Value> values;  // One for each source.
  Hiding hiding;
  std::shared_ptr<const Sink> sink;  // Null after a failure.
  Reason failure;
};

namespace {

using Version = std::shared_ptr<const SinkVersion>;
using Sources = std::vector<std::shared_ptr<SecretSource>>;

// A row that is written after a secret has changed takes longer than this to reach its sink.
constexpr Duration between_looks(2);
constexpr Duration longest_fetch = std::chrono::seconds(30);
constexpr Duration turn_of_a_channel(10);

// Sends each message by the version that has rendered it. An older version's channel is closed once its tries
// have ended.
class RenewingChannel final : public Channel {
 public:
  RenewingChannel(const Sources& sources, SinkHost& host) : sources_(sources), host_(host) {}
  ~RenewingChannel() override {
    if (busy_on_this_thread == this) busy_on_this_thread = nullptr;
  }

  // Gives the result of `work`. A try may get on only while its thread collects, so those that this thread
  // has in flight are tended meanwhile. Otherwise they would time out, and be repeated though they have
  // arrived.
  static Version while_tries_go_on(const std::function<Version()>& work) {
    if (busy_on_this_thread == nullptr) return work();
    std::future<Version> result = std::async(work);
    while (busy_on_this_thread != nullptr && result.wait_for(Duration(0)) != std::future_status::ready)
      busy_on_this_thread->advance(turn_of_a_channel);
    return result.get();
  }

  void start(std::uint64_t ticket, std::span<const Message> messages) override {
    const auto failed =
        std::ranges::find_if(messages, [](const Message& each) { return !each.version->sink; });
    if (failed != messages.end()) return refuse(ticket, messages, failed->version->failure);
    const Version& version = messages.back().version;
    auto open = std::ranges::find(open_, version, &Open::version);
    try {
      if (open == open_.end()) open = open_.insert(open_.end(), {version, version->sink->open(host_)});
    } catch (const std::exception& failure) {
      return refuse(ticket, messages, outcome_of_exception(failure).reason);
    }
    ++open->tries;
    busy_on_this_thread = this;
    open->channel->start(ticket, messages);
  }

  std::vector<Finished> collect(Duration patience) override {
    advance(ended_.empty() ? patience : Duration(0));
    return std::exchange(ended_, {});
  }

 private:
  struct Open {
    Version version;
    std::unique_ptr<Channel> channel;
    std::size_t tries = 0;
  };

  static inline thread_local RenewingChannel* busy_on_this_thread = nullptr;

  void advance(Duration patience) {
    const auto is_busy = [](const Open& each) { return each.tries > 0; };
    if (std::ranges::count_if(open_, is_busy) > 1) patience = std::min(patience, turn_of_a_channel);
    for (Open& each : open_) {
      if (!is_busy(each)) continue;
      for (Finished& finished : each.channel->collect(patience)) {
        patience = {};
        --each.tries;
        if (std::ranges::any_of(finished.outcomes, may_be_refused_login)) note_refused(*each.version);
        ended_.push_back(std::move(finished));
      }
    }
    open_.remove_if([&](const Open& each) { return !is_busy(each) && &each != &open_.back(); });
    busy_on_this_thread = std::ranges::any_of(open_, is_busy) ? this : nullptr;
  }

  // Most client libraries do not tell a refused login from other outages.
  static bool may_be_refused_login(const Outcome& outcome) {
    return outcome.pauses_sink() && outcome.kind != Outcome::Kind::rate_limited;
  }

  void note_refused(const SinkVersion& version) const {
    for (std::size_t at = 0; at < sources_.size(); ++at) sources_[at]->note_refused(version.values[at]);
  }

  void refuse(std::uint64_t ticket, std::span<const Message> messages, const Reason& why) {
    ended_.push_back({ticket, std::vector(messages.size(), Outcome::unreachable(why))});
  }

  const Sources& sources_;
  SinkHost& host_;
  std::list<Open> open_;
  std::vector<Finished> ended_;  // And not yet collected.
};

class RenewingSink final : public Sink {
 public:
  RenewingSink(SinkSettings settings, std::shared_ptr<const Sink> first, Sources sources,
               std::function<std::shared_ptr<const Sink>()> make)
      : settings_(std::move(settings)),
        first_(std::move(first)),
        sources_(std::move(sources)),
        make_(std::move(make)) {
    auto version = std::make_shared<SinkVersion>();
    for (const auto& source : sources_) version->values.push_back(source->last());
    version->sink = first_;
    built_ = std::move(version);
  }

  Traits traits() const override { return first_->traits(); }

  void render(Scope& scope, Message& message) const override {
    message.version = current();
    if (message.version->sink) message.version->sink->render(scope, message);
  }

  std::unique_ptr<Channel> open(SinkHost& host) const override {
    return std::make_unique<RenewingChannel>(sources_, host);
  }

  std::string preview(const Message& message, SinkHost& host) const override {
    if (!message.version->sink) throw Error(message.version->failure);
    return message.version->sink->preview(message, host);
  }

  std::vector<Problem> check() const override {
    const Version version = current();
    if (version->sink) return version->sink->check();
    return {problem_of(settings_, Error(version->failure))};
  }

  std::vector<Problem> check_use(const SinkUse& use) const override { return first_->check_use(use); }

 private:
  Version current() const {
    {
      const std::lock_guard lock(mutex_);
      if (latest_ && since(looked_) < between_looks) return latest_;
    }
    if (Version at_hand = look(Duration(0))) return at_hand;
    const Duration patience = std::clamp(settings_.timeout / 2, Duration(1), longest_fetch);
    return RenewingChannel::while_tries_go_on([&] { return look(patience); });
  }

  // With no patience, it gives null if a secret has to be fetched. The mutex is not held during a fetch.
  Version look(Duration patience) const {
    auto next = std::make_shared<SinkVersion>();
    std::unique_lock lock(mutex_, std::defer_lock);
    try {
      for (const auto& source : sources_) {
        if (!source->current(patience)) return nullptr;
      }
      lock.lock();
      for (const auto& source : sources_) next->values.push_back(source->last());
      if (next->values != built_->values) {
        next->hiding.collect([&] { next->sink = make_(); });
        built_ = next;
      }
      latest_ = built_;
    } catch (const std::exception& failure) {
      if (!lock) lock.lock();
      next->failure = reason_of(failure);
      latest_ = next;
    }
    looked_ = Stopwatch::now();
    return latest_;
  }

  const SinkSettings settings_;
  const std::shared_ptr<const Sink> first_;
  const Sources sources_;
  const std::function<std::shared_ptr<const Sink>()> make_;

  mutable std::mutex mutex_;
  mutable Version built_;   // The last that has a sink.
  mutable Version latest_;  // That one, or a failure.
  mutable Stopwatch::time_point looked_;
};

}  // namespace

std::shared_ptr<const Sink> renewing_sink(const SinkSettings& settings, std::shared_ptr<const Sink> first,
                                          Sources sources,
                                          std::function<std::shared_ptr<const Sink>()> make) {
  return std::make_shared<RenewingSink>(settings, std::move(first), std::move(sources), std::move(make));
}

}  // namespace rowcall
