#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sinks/sender.hpp"
#include "sinks/sql/mirror_statements.hpp"
#include "sinks/writing/writer.hpp"

namespace rowcall::sql {

// Writes a try as one page. A page that fails is rolled back and halved, until a bad row fails alone; the
// pages after it grow again. Pages commit in the order of their events. A message's body is its row.
class MirrorSender final : public Sender {
 public:
  MirrorSender(const writing::Destination& destination, const pg::QualifiedName& table, SinkHost& host);

  std::vector<Outcome> send(std::span<const Message> messages) override;

 private:
  struct Item {
    const Event* event = nullptr;
    MirrorRow row;
    std::optional<Outcome> outcome;
  };

  void write_all(const MirrorStatements& statements, std::span<Item> items);
  // Nothing if it was committed, and otherwise how many rows to try next.
  std::optional<std::size_t> write_page(const std::vector<pg::Sql>& statements, std::size_t rows);
  Outcome write_alone(std::vector<pg::Sql> statements, const Event& event);

  const writing::Destination& destination_;
  const pg::QualifiedName& table_;
  SinkHost& host_;
  writing::Writer writer_;
  bool is_watched_ = false;  // A job watches the target, so the loop guard must know each row's cause.
};

}  // namespace rowcall::sql
