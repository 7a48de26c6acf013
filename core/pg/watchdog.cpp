#include "core/pg/watchdog.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace rowcall::pg {
namespace {

// Looking at every deadline a few times a second is what lets arm() be a single store.
constexpr Duration round_interval(250);

class Watchdog {
 public:
  // Never destroyed, since connections may outlive main().
  static Watchdog& shared() {
    static auto* const watchdog = new Watchdog;
    return *watchdog;
  }

  void add(WatchedSocket* socket) {
    const std::lock_guard lock(mutex_);
    sockets_.push_back(socket);
    added_.notify_one();
  }

  void remove(WatchedSocket* socket) {
    const std::lock_guard lock(mutex_);
    std::erase(sockets_, socket);
  }

 private:
  Watchdog() {
    std::thread([this] { patrol(); }).detach();
  }

  void patrol() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    for (;;) {
      std::this_thread::sleep_for(round_interval);
      std::unique_lock lock(mutex_);
      added_.wait(lock, [this] { return !sockets_.empty(); });
      const auto time = Stopwatch::now();
      for (auto* socket : sockets_) socket->expire_if_due(time);
    }
  }

  std::mutex mutex_;
  std::condition_variable added_;
  std::vector<WatchedSocket*> sockets_;
};

}  // namespace

WatchedSocket::WatchedSocket(int socket) : socket_(::fcntl(socket, F_DUPFD_CLOEXEC, 0)) {
  if (!socket_) throw std::system_error(errno, std::generic_category());
  Watchdog::shared().add(this);
}

WatchedSocket::~WatchedSocket() {
  Watchdog::shared().remove(this);
}

void WatchedSocket::shut_down() const {
  ::shutdown(socket_.get(), SHUT_RDWR);
}

void WatchedSocket::expire_if_due(Stopwatch::time_point time) {
  if (time < deadline_.load() || expired_.exchange(true)) return;
  shut_down();
}

}  // namespace rowcall::pg
