#pragma once

#include <span>
#include <string>
#include <vector>

#include "sinks/sink.hpp"

namespace rowcall {

// The id of a try: its event's, or for several events one that is the same whenever they are.
std::string id_of(std::span<const Message> messages);

bool any_wants_answer(std::span<const Message> messages);
// The one outcome of a try, for each of its messages. Only those that want the answer get it.
std::vector<Outcome> outcome_for_each(std::span<const Message> messages, Outcome outcome);

// Reports a template outside the body if the sink takes batches, since no one event could fill it.
void refuse_template_in_batch(const SinkInput& input, const Setting& where, const Template& text);
// Reports the holes of a template for a whole batch if they read one event.
void refuse_one_event(Section& section, const Setting& where, const std::vector<Expression>& holes);
// Reports expressions for one event if they read $Events.
void refuse_all_events(Section& section, const Setting& where, const std::vector<Expression>& holes);

}  // namespace rowcall
