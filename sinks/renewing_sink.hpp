#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/settings/secret_source.hpp"
#include "sinks/sink.hpp"

namespace rowcall {

// A sink whose secrets can change. Whenever one has, `make` builds the sink anew from their last values, or
// throws Error; so no type of sink needs to know of this. While a secret cannot be had, the sink is
// unreachable. `first` was built when the files were read, and may lack the secrets that are fetched.
std::shared_ptr<const Sink> renewing_sink(const SinkSettings& settings, std::shared_ptr<const Sink> first,
                                          std::vector<std::shared_ptr<SecretSource>> sources,
                                          std::function<std::shared_ptr<const Sink>()> make);

}  // namespace rowcall
