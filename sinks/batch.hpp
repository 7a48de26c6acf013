#pragma once

#include <span>
#include <string>

#include "sinks/sink.hpp"

namespace rowcall {

// The id of a try: its event's, or for several events one that is the same whenever they are.
std::string id_of(std::span<const Message> messages);

// Reports a template outside the body if the sink takes batches, since no one event could fill it.
void refuse_template_in_batch(const SinkInput& input, const Setting& where, const Template& text);

}  // namespace rowcall
