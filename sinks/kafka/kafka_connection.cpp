#include "sinks/kafka/kafka_connection.hpp"

#include <fmt/core.h>
#include <librdkafka/rdkafka.h>

#include <algorithm>
#include <array>
#include <unordered_set>

#include "core/error.hpp"
#include "core/handle.hpp"
#include "core/log.hpp"

namespace rowcall {
namespace {

using Configuration = Handle<rd_kafka_conf_t, rd_kafka_conf_destroy>;
using Metadata = Handle<const rd_kafka_metadata_t, rd_kafka_metadata_destroy>;
using ErrorText = std::array<char, 512>;

// How soon a wait notices that all brokers are gone.
constexpr int glance_ms = 50;

void set(const Configuration& configuration, const std::string& name, const std::string& value) {
  ErrorText error{};
  if (rd_kafka_conf_set(configuration.get(), name.c_str(), value.c_str(), error.data(), error.size()) !=
      RD_KAFKA_CONF_OK) {
    throw Error(error.data());
  }
}

// A broker gives these for a whole batch of records, though one may be the cause.
bool may_be_anothers_fault(rd_kafka_resp_err_t error) {
  return error == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE || error == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE ||
         error == RD_KAFKA_RESP_ERR_INVALID_RECORD || error == RD_KAFKA_RESP_ERR_INVALID_MSG;
}

// These tell of a partition that lacks a leader, replicas or a disk. The library retries them for as long as
// its `retries` allow.
bool is_partition_outage(rd_kafka_resp_err_t error) {
  constexpr std::array errors{RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE,
                              RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
                              RD_KAFKA_RESP_ERR_BROKER_NOT_AVAILABLE,
                              RD_KAFKA_RESP_ERR_REPLICA_NOT_AVAILABLE,
                              RD_KAFKA_RESP_ERR_NETWORK_EXCEPTION,
                              RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
                              RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND,
                              RD_KAFKA_RESP_ERR_KAFKA_STORAGE_ERROR,
                              RD_KAFKA_RESP_ERR_THROTTLING_QUOTA_EXCEEDED};
  return std::ranges::find(errors, error) != errors.end();
}

Outcome refusal(const KafkaSettings& settings, const Message& message, rd_kafka_resp_err_t error) {
  Reason reason = "cannot produce to " + rendered_name("topic", field_of(message, kafka_topic)) + ": " +
                  rd_kafka_err2str(error);
  if (error == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
    return denial(fixed_text(settings.topic).has_value(), std::move(reason));
  return is_partition_outage(error) ? Outcome::unreachable(std::move(reason))
                                    : Outcome::failed(std::move(reason));
}

// librdkafka calls back only from within poll(), apart from its log.
class KafkaConnection final : public BrokerConnection {
 public:
  KafkaConnection(KafkaSettings settings, Deadline deadline) : settings_(std::move(settings)) {
    Configuration configuration(rd_kafka_conf_new());
    for (const auto& [name, value] : settings_.properties) set(configuration, name, value);
    set(configuration, "bootstrap.servers", settings_.brokers);
    rd_kafka_conf_set_opaque(configuration.get(), this);
    rd_kafka_conf_set_log_cb(configuration.get(), [](const rd_kafka_t*, int, const char*, const char* line) {
      log::write(log::Level::debug, {}, fmt::format("librdkafka: {}", line));
    });
    rd_kafka_conf_set_error_cb(
        configuration.get(), [](rd_kafka_t*, int error, const char* reason, void* self) {
          static_cast<KafkaConnection*>(self)->note_error(static_cast<rd_kafka_resp_err_t>(error), reason);
        });
    rd_kafka_conf_set_dr_msg_cb(configuration.get(),
                                [](rd_kafka_t*, const rd_kafka_message_t* report, void* self) {
                                  static_cast<KafkaConnection*>(self)->note_report(*report);
                                });
    ErrorText error{};
    producer_.reset(rd_kafka_new(RD_KAFKA_PRODUCER, configuration.get(), error.data(), error.size()));
    if (!producer_) throw Error(error.data());
    std::ignore = configuration.release();  // The producer owns it now.
    ping(deadline);
  }

  void publish(Window window, Deadline deadline) override {
    poll(0);
    demand_usable();
    alone_ = window.size() == 1;
    with_two_records_.clear();
    for (Publication* publication : window) {
      if (!produce(*publication, false) || !settings_.has_tombstone(*publication->message)) continue;
      with_two_records_.insert(publication);
      produce(*publication, true);
    }
    while (unreported_ > 0 && !lost_ && !deadline.passed()) {
      // Unlike poll(), this does not wait for linger.ms.
      rd_kafka_flush(producer_.get(), std::min(glance_ms, deadline.milliseconds_left()));
    }
    if (unreported_ > 0) {
      // No report may come later, when the publications are gone.
      rd_kafka_purge(producer_.get(), RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
      poll(0);
      throw Error(trouble_);
    }
    if (std::ranges::any_of(window, [](const Publication* publication) { return !publication->outcome; }))
      demand_usable();
    trouble_.clear();
  }

  // The request cannot be interrupted when the last broker refuses, so it is made with growing patience.
  void ping(Deadline deadline) override {
    for (int patience_ms = glance_ms;; patience_ms *= 2) {
      poll(0);
      demand_usable();
      if (metadata(false, std::min(patience_ms, deadline.milliseconds_left()))) return;
      if (deadline.passed()) throw Error("no answer in time");
    }
  }

  // Asks for all topics, since asking for one by name may create it.
  std::optional<Problem> inspect(Deadline deadline) override {
    const auto topic = fixed_text(settings_.topic);
    if (!topic) return std::nullopt;
    const Metadata cluster = metadata(true, deadline.milliseconds_left());
    if (!cluster) throw Error("the brokers did not list their topics in time");
    const std::span topics(cluster->topics, static_cast<std::size_t>(cluster->topic_cnt));
    if (std::ranges::any_of(topics, [&](const auto& known) { return known.topic == *topic; }))
      return std::nullopt;
    const bool may_create = settings_.properties[kafka_may_create_topics] != "false";
    return Problem{.severity = may_create ? Problem::Severity::warning : Problem::Severity::error,
                   .message = fmt::format("there is no topic \"{}\"", *topic),
                   .hint = may_create ? "create it, unless the brokers create topics on first use"
                                      : "create it, or set allow.auto.create.topics = true in properties"};
  }

 private:
  void poll(int patience_ms) { rd_kafka_poll(producer_.get(), patience_ms); }

  void demand_usable() const {
    if (lost_) throw Error(trouble_);
  }

  Metadata metadata(bool all_topics, int patience_ms) {
    const rd_kafka_metadata_t* cluster = nullptr;
    const auto error = rd_kafka_metadata(producer_.get(), all_topics ? 1 : 0, nullptr, &cluster, patience_ms);
    return Metadata(error == RD_KAFKA_RESP_ERR_NO_ERROR ? cluster : nullptr);
  }

  // False if the library has not taken the record.
  bool produce(Publication& publication, bool is_tombstone) {
    const Message& message = *publication.message;
    Handle<rd_kafka_headers_t, rd_kafka_headers_destroy> headers(
        rd_kafka_headers_new(settings_.headers.size() + 1));
    const auto add_header = [&](const char* name, const std::string& value) {
      rd_kafka_header_add(headers.get(), name, -1, value.data(), static_cast<ssize_t>(value.size()));
    };
    add_header(kafka_id_header, message.event->id.text());
    for (std::size_t i = 0; const NamedValue& header : settings_.headers) {
      const std::string& rendered = field_of(message, kafka_first_header + i++);
      add_header(header.name.c_str(), header.templated ? rendered : header.constant.reveal());
    }
    const auto memory = [](const std::string& text) { return const_cast<char*>(text.data()); };
    const std::string& key = field_of(message, kafka_key);
    const std::array<rd_kafka_vu_t, 6> parts{{
        {RD_KAFKA_VTYPE_TOPIC, {.cstr = field_of(message, kafka_topic).c_str()}},
        {RD_KAFKA_VTYPE_KEY, {.mem = {key.empty() ? nullptr : memory(key), key.size()}}},
        {RD_KAFKA_VTYPE_VALUE,
         {.mem = {is_tombstone ? nullptr : memory(message.body), is_tombstone ? 0 : message.body.size()}}},
        {RD_KAFKA_VTYPE_MSGFLAGS, {.i = RD_KAFKA_MSG_F_COPY}},
        {RD_KAFKA_VTYPE_HEADERS, {.headers = headers.get()}},
        {RD_KAFKA_VTYPE_OPAQUE, {.ptr = &publication}},
    }};
    const Handle<rd_kafka_error_t, rd_kafka_error_destroy> error(
        rd_kafka_produceva(producer_.get(), parts.data(), parts.size()));
    if (!error) {
      std::ignore = headers.release();  // The record owns them now.
      ++unreported_;
    } else if (const auto code = rd_kafka_error_code(error.get()); code == RD_KAFKA_RESP_ERR__FATAL) {
      note_error(code, rd_kafka_error_string(error.get()));
    } else if (code != RD_KAFKA_RESP_ERR__QUEUE_FULL || alone_) {
      publication.outcome = refusal(settings_, message, code);
    }
    return !error;
  }

  void note_error(rd_kafka_resp_err_t error, const char* reason) {
    const bool all_down = error == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN;
    lost_ = lost_ || all_down || error == RD_KAFKA_RESP_ERR__FATAL;
    // The error before "all down" tells why. Its timings would make each failure look like a new one.
    const std::string_view text = reason;
    if (!all_down || trouble_.empty()) trouble_ = text.substr(0, text.find(" (after "));
    if (error != RD_KAFKA_RESP_ERR__AUTHENTICATION) return;
    if (const auto flaw = kafka_login_flaw(settings_)) trouble_ += "; if the password is right: " + *flaw;
  }

  void note_report(const rd_kafka_message_t& report) {
    --unreported_;
    Publication& publication = *static_cast<Publication*>(report._private);
    if (report.err == RD_KAFKA_RESP_ERR_NO_ERROR) {
      if (with_two_records_.erase(&publication) == 0) publication.outcome = Outcome::delivered();
    } else if (report.err == RD_KAFKA_RESP_ERR__PURGE_QUEUE ||
               report.err == RD_KAFKA_RESP_ERR__PURGE_INFLIGHT) {
      if (lost_ || rd_kafka_message_status(&report) != RD_KAFKA_MSG_STATUS_NOT_PERSISTED) return;
      // Some brokers answer, but the partition's leader does not, or has refused each of the library's tries.
      publication.outcome = trouble_.empty()
                                ? Outcome::suspected_outage(
                                      rendered_name("topic", field_of(*publication.message, kafka_topic)) +
                                      " lacks a leader or enough replicas")
                                : Outcome::unreachable(trouble_);
    } else if (alone_ || !may_be_anothers_fault(report.err)) {
      publication.outcome = refusal(settings_, *publication.message, report.err);
    }
  }

  KafkaSettings settings_;
  std::string trouble_;  // The last error of a connection to a broker.
  bool lost_ = false;
  bool alone_ = false;  // The window has one publication.
  std::size_t unreported_ = 0;
  std::unordered_set<const Publication*> with_two_records_;  // Until the first of them is acknowledged.
  Handle<rd_kafka_t, rd_kafka_destroy> producer_;
};

}  // namespace

void check_kafka_property(const std::string& name, const std::string& value) {
  set(Configuration(rd_kafka_conf_new()), name, value);
}

// Before 2.6.1 the library repeats its own nonce in its last message, which Kafka tolerated up to 3.9.
std::optional<std::string> kafka_login_flaw(const KafkaSettings& settings) {
  constexpr int mended_in = 0x02060100;
  const auto is_scram = [](const auto& property) {
    return property.first.starts_with("sasl.mechanism") && property.second.starts_with("SCRAM");
  };
  if (rd_kafka_version() >= mended_in || std::ranges::none_of(settings.properties, is_scram))
    return std::nullopt;
  return fmt::format("Kafka 4 refuses every SCRAM login of librdkafka before 2.6.1, and this is {}",
                     rd_kafka_version_str());
}

std::unique_ptr<BrokerConnection> connect_kafka(const KafkaSettings& settings, Deadline deadline) {
  return std::make_unique<KafkaConnection>(settings, deadline);
}

}  // namespace rowcall
