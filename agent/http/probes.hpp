#pragma once

#include <memory>

#include "agent/http/listener.hpp"

namespace rowcall::http {

// Answers on `listen` until there is a Server, which needs the state. No restart ends a wait for the state or
// a migration sooner, so /livez must succeed meanwhile. All else gets 503. Throws Error.
std::unique_ptr<Listener> listen_while_starting(const ListenAddress& address);

}  // namespace rowcall::http
