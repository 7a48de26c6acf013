#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "sinks/sender.hpp"
#include "sinks/sql/mirror_name.hpp"
#include "sinks/sql/mirror_page.hpp"
#include "sinks/writing/writer.hpp"

namespace rowcall::sql {

// Writes a try as one page. A page that clashes with other rows is written jointly with those. One that fails
// for any other reason is halved, until a bad row fails alone; the pages after it grow again. Pages commit in
// the order of their events. A message's body is its row.
class MirrorSender final : public Sender {
 public:
  MirrorSender(const writing::Destination& destination, const MirrorName& name, SinkHost& host);

  std::vector<Outcome> send(std::span<const Message> messages) override;

 private:
  struct Target {
    explicit Target(MirrorTarget described) : table(std::move(described)) {}
    Target(const Target&) = delete;

    const MirrorTarget table;
    const MirrorStatements statements{table};
  };

  // What is known of the targets during one try. Each is described when its first row comes.
  struct Targets {
    std::map<std::string, Target> by_name;
    std::map<std::string, const Target*> by_source;
    std::map<std::string, Outcome> missing;  // By source.
  };

  struct Item {
    const Event* event = nullptr;
    const Target* target = nullptr;
    MirrorRow row;
    bool is_new = false;
    std::optional<Outcome> outcome;
  };

  bool is_locked(const Target& target) const {
    return !locked_.empty() && locked_.contains(target.table.name.text());
  }
  // Zero leaves it to the sink's `timeout`.
  Duration wait_for_a_lock(const std::string& target) const;
  Item item_for(const Message& message, Targets& targets);
  void write_all(std::span<Item> items, bool as_replica);
  // Nothing if it was committed, and otherwise how many rows to try next.
  std::optional<std::size_t> write_page(const MirrorPage& page);
  Outcome write_alone(const MirrorPage& page, const Item& item);
  void write(const MirrorPage& page, pg::Transaction& transaction);

  const writing::Destination& destination_;
  const MirrorName& name_;
  SinkHost& host_;
  writing::Writer writer_;
  bool is_watched_ = false;  // A job watches the target, so the loop guard must know each row's cause.
  // These three are of the page at hand.
  int clashes_ = 0;
  bool has_met_a_lock_ = false;
  bool is_copying_ = false;
  // A COPY that fails is wasted work, and an error in the server's log, so ever more pages then go without.
  int pages_without_copy_ = 0;
  int last_pause_of_copy_ = 1;
  // The targets of writes that have met a lock. Each gets pages of its own, which hardly wait, until one
  // works.
  std::set<std::string> locked_;
  bool expects_clash_ =
      false;  // The last page needed other rows, as each does while a child table is copied first.
};

}  // namespace rowcall::sql
