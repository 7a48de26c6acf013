#pragma once

#include <future>
#include <memory>
#include <vector>

#include "sinks/curl/multi_pool.hpp"
#include "sinks/http/oauth.hpp"
#include "sinks/http/request.hpp"

namespace rowcall::http_client {

// Makes one job's tries on the caller's thread. Each try is in exactly one place: waiting for a token, in
// flight, or finished. The channel holds connections only while a try is in flight.
class HttpChannel final : public Channel {
 public:
  // All three must outlive it. `tokens` is null without `oauth2`.
  HttpChannel(const HttpSettings& settings, const curl::MultiPool::Borrower& borrower, TokenSource* tokens)
      : settings_(settings), borrower_(borrower), tokens_(tokens) {}
  ~HttpChannel() override { pool_->close_unused(); }

  void start(std::uint64_t ticket, std::span<const Message> messages) override;
  std::vector<Finished> collect(Duration patience) override;

 private:
  struct Try {
    std::uint64_t ticket = 0;
    std::span<const Message> messages;
    Stopwatch::time_point began;
    std::shared_future<Grant> grant;  // This and `began` are only for `oauth2`.
    bool was_unauthorized = false;
    std::unique_ptr<OutgoingRequest> request;
  };

  void ask_for_token(Try next, const Grant* refused);
  void send_those_with_tokens();
  bool has_missed_its_turn(const Try& next) const;
  void send(Try next);
  void advance(Duration patience);
  void end_request(CURL* handle, CURLcode code);
  void finish(const Try& ended, Outcome outcome);

  const HttpSettings& settings_;
  const curl::MultiPool::Borrower& borrower_;
  TokenSource* const tokens_;
  const std::shared_ptr<curl::MultiPool> pool_ = curl::MultiPool::shared();
  std::unique_ptr<curl::MultiPool::Entry> borrowed_;

  std::vector<std::unique_ptr<OutgoingRequest>> idle_;
  std::vector<Try> waiting_;
  std::vector<Try> in_flight_;
  std::vector<Finished> finished_;
  Stopwatch::time_point stalls_checked_;
};

}  // namespace rowcall::http_client
