// Ctrl-C while a child process runs.
#ifndef LOCKSTEP_BASE_SIGNALS_H_
#define LOCKSTEP_BASE_SIGNALS_H_

#include <array>
#include <csignal>
#include <exception>

namespace lockstep {

// Ctrl-C, or a request to end, came.
class Interrupted : public std::exception {};

// Holds back the signals that end a program, so that children and files can be cleared away first.
// Threads that start during its life hold them too.
class HeldSignals {
 public:
  HeldSignals() {
    sigemptyset(&held_);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction now {};
      sigaction(signal, nullptr, &now);
      if (now.sa_handler != SIG_IGN) sigaddset(&held_, signal);
    }
    sigprocmask(SIG_BLOCK, &held_, &before_);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { Release(); }

  void Release() const { sigprocmask(SIG_SETMASK, &before_, nullptr); }

  // For long work that has no HeldSignals at hand. The signal stays pending.
  static bool OneWaits() {
    sigset_t pending;
    sigpending(&pending);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      if (sigismember(&pending, signal) == 1) return true;
    }
    return false;
  }
  static void ThrowIfOneWaits() {
    if (OneWaits()) throw Interrupted();
  }

  bool Came() const {
    sigset_t pending;
    sigpending(&pending);
    for (int signal : {SIGINT, SIGTERM, SIGHUP}) {
      if (sigismember(&pending, signal) == 1 && sigismember(&held_, signal) == 1)
        return sigwait(&held_, &signal) == 0;
    }
    return false;
  }

 private:
  sigset_t held_{}, before_{};
};

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_SIGNALS_H_
