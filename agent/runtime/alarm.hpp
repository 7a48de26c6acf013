#pragma once

#include <sys/eventfd.h>

#include <cerrno>
#include <system_error>

#include "core/handle.hpp"

namespace rowcall {

// Lets any thread end the main loop's sleep.
class Alarm {
 public:
  Alarm() : event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (!event_) throw std::system_error(errno, std::generic_category(), "cannot make an eventfd");
  }

  void ring() const { ::eventfd_write(event_.get(), 1); }
  void silence() const {
    eventfd_t rings = 0;
    ::eventfd_read(event_.get(), &rings);
  }
  int descriptor() const { return event_.get(); }

 private:
  Descriptor event_;
};

}  // namespace rowcall
