#include "sinks/redis/key_owners.hpp"

#include <algorithm>
#include <any>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/sha256.hpp"
#include "sinks/redis/redis_connection.hpp"

namespace rowcall {
namespace {

using Memory = std::map<std::string, std::optional<std::string>>;

constexpr std::size_t digest_digits = 24;

std::string short_digest(std::string_view text) {
  return sha256_in_hex(text).substr(0, digest_digits);
}

const KeyClaim* claim_of(const Message& message) {
  return std::any_cast<KeyClaim>(&message.content);
}

// These two are saved: a Redis key's owner, and a row's Redis key.
std::string owner_entry(const std::string& redis_key) {
  return "owner/" + short_digest(redis_key);
}
std::string key_entry(const KeyClaim& claim) {
  return "key/" + short_digest(claim.table + '\0' + claim.row_key);
}

class OwnedKeys final : public Sender {
 public:
  OwnedKeys(std::unique_ptr<Sender> publisher, SinkHost& host, std::shared_ptr<std::mutex> turn)
      : publisher_(std::move(publisher)), host_(host), turn_(std::move(turn)) {}

  // The owners are saved before the outcomes are, so after a crash both are made again.
  std::vector<Outcome> send(std::span<const Message> given) override {
    if (std::ranges::none_of(given, claim_of)) return publisher_->send(given);
    const std::lock_guard lock(*turn_);
    std::vector<Message> messages(given.begin(), given.end());
    remove_remembered_keys(messages);
    const std::vector<Memory> changes = spare_keys_of_others(messages);
    std::vector<Outcome> outcomes = publisher_->send(messages);
    Memory done;
    for (std::size_t at = 0; at < messages.size(); ++at) {
      if (outcomes[at].kind != Outcome::Kind::delivered) continue;
      for (const auto& [entry, value] : changes[at]) done[entry] = value;
    }
    if (!done.empty()) host_.remember({done.begin(), done.end()});
    return outcomes;
  }

 private:
  Memory recall(const std::vector<std::string>& entries) const {
    Memory memory;
    if (entries.empty()) return memory;
    const auto values = host_.recall(entries);
    for (std::size_t at = 0; at < entries.size(); ++at) memory[entries[at]] = values[at];
    return memory;
  }

  // A try has at most one event of a row.
  void remove_remembered_keys(std::vector<Message>& messages) const {
    std::vector<std::string> entries;
    for (const Message& message : messages) {
      if (const KeyClaim* claim = claim_of(message); claim != nullptr && claim->is_remembered)
        entries.push_back(key_entry(*claim));
    }
    Memory keys = recall(entries);
    for (Message& message : messages) {
      const KeyClaim* claim = claim_of(message);
      if (claim == nullptr || !claim->is_remembered) continue;
      const auto& former = keys[key_entry(*claim)];
      if (former && former != message.fields[redis_written]) message.fields[redis_removed] = former;
    }
  }

  // Gives what each message changes in the state, once it is delivered.
  std::vector<Memory> spare_keys_of_others(std::vector<Message>& messages) const {
    std::vector<std::string> entries;
    for (const Message& message : messages) {
      if (const auto& removed = message.fields[redis_removed]) entries.push_back(owner_entry(*removed));
    }
    Memory owners = recall(entries);
    std::vector<Memory> changes;
    for (Message& message : messages) {
      Memory& change = changes.emplace_back();
      const KeyClaim* claim = claim_of(message);
      if (claim == nullptr) continue;
      const std::string columns = short_digest(claim->key_columns);
      const std::string row = columns + short_digest(claim->row_key);
      if (auto& removed = message.fields[redis_removed]) {
        const std::string entry = owner_entry(*removed);
        if (auto& owner = owners[entry]; owner && owner != row && owner->starts_with(columns)) {
          removed.reset();
        } else {
          change[entry] = owner = std::nullopt;
        }
      }
      const auto& written = message.fields[redis_written];
      if (written) change[owner_entry(*written)] = owners[owner_entry(*written)] = row;
      if (claim->is_remembered) change[key_entry(*claim)] = written;
    }
    return changes;
  }

  const std::unique_ptr<Sender> publisher_;
  SinkHost& host_;
  const std::shared_ptr<std::mutex> turn_;  // Of all senders of the job.
};

}  // namespace

MakeSender heeding_key_owners(MakeSender make, SinkHost& host) {
  return [make = std::move(make), &host, turn = std::make_shared<std::mutex>()] {
    return std::make_unique<OwnedKeys>(make(), host, turn);
  };
}

}  // namespace rowcall
