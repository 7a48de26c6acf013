#include <algorithm>
#include <exception>
#include <new>
#include <unordered_map>
#include <utility>

#include "core/error.hpp"
#include "sinks/http/http_settings.hpp"
#include "sinks/http/request.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

// A request notices that its response has stalled only when it is advanced.
constexpr Duration longest_sleep = std::chrono::milliseconds(200);

// All tries of one job share a thread and a pool of kept connections.
class HttpChannel final : public Channel {
 public:
  explicit HttpChannel(const http_client::HttpSettings& settings) : settings_(settings) {}

  void start(std::uint64_t ticket, std::span<const Message> messages) override {
    try {
      if (!multi_) open();
      if (idle_.empty()) idle_.push_back(std::make_unique<http_client::OutgoingRequest>(settings_));
      idle_.back()->prepare(messages);
      CURL* handle = idle_.back()->transfer().handle();
      if (const CURLMcode code = curl_multi_add_handle(multi_.get(), handle); code != CURLM_OK) {
        throw Error(curl_multi_strerror(code));
      }
      in_flight_.emplace(handle, Try{ticket, messages.size(), std::move(idle_.back())});
      idle_.pop_back();
    } catch (const std::exception& failure) {
      finished_.push_back({ticket, std::vector(messages.size(), Outcome::failed(failure.what()))});
    }
  }

  std::vector<Finished> collect(Duration patience) override {
    const auto began = Stopwatch::now();
    while (!in_flight_.empty()) {
      advance();
      const Duration left = std::min<Duration>(patience - since(began), longest_sleep);
      if (!finished_.empty() || left <= Duration(0)) break;
      curl_multi_poll(multi_.get(), nullptr, 0, static_cast<int>(left.count()), nullptr);
    }
    return std::exchange(finished_, {});
  }

 private:
  struct Try {
    std::uint64_t ticket;
    std::size_t events;
    std::unique_ptr<http_client::OutgoingRequest> request;
  };

  void open() {
    curl::initialize();
    multi_.reset(curl_multi_init());
    if (!multi_) throw std::bad_alloc();
    // By default the pool shrinks with the number of requests in flight, and would close good connections.
    curl_multi_setopt(multi_.get(), CURLMOPT_MAXCONNECTS, static_cast<long>(settings_.common.concurrency));
  }

  void advance() {
    int count = 0;
    curl_multi_perform(multi_.get(), &count);
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &count)) {
      CURL* handle = message->easy_handle;
      Try ended = std::move(in_flight_.extract(handle).mapped());
      finished_.push_back(
          {ended.ticket, std::vector(ended.events, ended.request->finish(message->data.result))});
      curl_multi_remove_handle(multi_.get(), handle);
      idle_.push_back(std::move(ended.request));
    }
  }

  const http_client::HttpSettings& settings_;
  Handle<CURLM, curl_multi_cleanup> multi_;
  std::vector<std::unique_ptr<http_client::OutgoingRequest>> idle_;
  std::unordered_map<CURL*, Try> in_flight_;
  std::vector<Finished> finished_;
};

class HttpSink final : public Sink {
 public:
  explicit HttpSink(const SinkInput& input) : settings_(input) {}

  Traits traits() const override { return {settings_.common.batch}; }

  void render(Scope& scope, Message& message) const override {
    message.body = settings_.sends_body ? settings_.common.body.render(scope) : std::string();
    http_client::render_fields(settings_, scope, message);
  }

  std::unique_ptr<Channel> open(SinkHost& /*host*/) const override {
    return std::make_unique<HttpChannel>(settings_);
  }

  std::string preview(const Message& message, SinkHost& /*host*/) const override {
    return http_client::describe_request(settings_, message);
  }

  std::vector<Problem> check() const override {
    const auto fault = http_client::OutgoingRequest(settings_).transfer().probe();
    if (!fault) return {};
    return {problem_of(settings_.common, Error("cannot connect: " + *fault))};
  }

 private:
  http_client::HttpSettings settings_;
};

}  // namespace

std::unique_ptr<Sink> parse_http_sink(const SinkInput& input) {
  return std::make_unique<HttpSink>(input);
}

}  // namespace rowcall
