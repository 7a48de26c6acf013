#include "sinks/batch.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/sha256.hpp"

namespace rowcall {
namespace {

// Each event that wants a batch's answer gets a copy of it, in memory and in the state file.
constexpr std::size_t most_answer_bytes_in_batch = std::size_t{64} << 20;

}  // namespace

std::string id_of(std::span<const Message> messages) {
  if (messages.size() == 1) return messages[0].event->id.text();
  std::string ids;
  for (const Message& message : messages) ids += message.event->id.text();
  return "batch_" + sha256_in_hex(ids).substr(0, 28);
}

bool any_wants_answer(std::span<const Message> messages) {
  return std::ranges::any_of(messages, &Message::wants_answer);
}

std::vector<Outcome> outcome_for_each(std::span<const Message> messages, Outcome outcome) {
  const std::string answer = std::exchange(outcome.answer, {});
  const auto copies = static_cast<std::size_t>(std::ranges::count_if(messages, &Message::wants_answer));
  if (copies * answer.size() > most_answer_bytes_in_batch) {
    return std::vector(messages.size(), Outcome::failed(fmt::format(
                                            "an answer of {} bytes for each of {} events comes to more "
                                            "than 64 MiB; lower `batch`",
                                            answer.size(), copies)));
  }
  std::vector outcomes(messages.size(), outcome);
  for (std::size_t index = 0; index < messages.size(); ++index) {
    if (messages[index].wants_answer) outcomes[index].answer = answer;
  }
  return outcomes;
}

void refuse_template_in_batch(const SinkInput& input, const Setting& where, const Template& text) {
  if (input.settings.batch == 1 || text.holes().empty()) return;
  input.section.error(where, where.key + ": a template has no one row to read in a batch",
                      "move the value into the body, or remove batch");
}

void refuse_one_event(Section& section, const Setting& where, const std::vector<Expression>& holes) {
  for (const Expression& hole : holes) {
    const auto is_used = [&](const char* name) { return hole.uses_variable(name); };
    if (hole.bare_names().empty() &&
        std::ranges::none_of(std::array{"TriggerData", "Event", "context", "Related", "Answer"}, is_used))
      continue;
    section.error(where,
                  fmt::format("{}: {{{{ {} }}}} has no one row to read in a batch", where.key, hole.source()),
                  "read the list $Events, as in {{ $Events.data.newData.id[] }}");
    return;
  }
}

void refuse_all_events(Section& section, const Setting& where, const std::vector<Expression>& holes) {
  if (std::ranges::none_of(holes, [](const Expression& hole) { return hole.uses_variable("Events"); }))
    return;
  section.error(where, where.key + ": there is no $Events here, since this is for one event",
                "write $Event; $Events is for batch_body, and for the mail of an email sink with batch");
}

}  // namespace rowcall
