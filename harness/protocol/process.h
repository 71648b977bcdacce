// Another program, spoken to in lines.
#ifndef LOCKSTEP_HARNESS_PROTOCOL_PROCESS_H_
#define LOCKSTEP_HARNESS_PROTOCOL_PROCESS_H_

#include <sys/types.h>

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "base/files.h"
#include "base/memory_gauge.h"
#include "base/signals.h"
#include "engine/knobs.h"
#include "harness/protocol/engine_log.h"

namespace lockstep {

// It crashed, hung, flooded its output or broke the protocol. what() says which.
class EngineBroke : public std::runtime_error {
 public:
  enum class How { kEnded, kHung, kNonsense };
  EngineBroke(How how, const std::string& what, int status = 0, int signal = 0)
      : std::runtime_error(what), how(how), status(status), signal(signal) {}
  How how;
  int status;  // Of a process that has ended, as is the next.
  int signal;
  bool out_of_memory = false;  // The kernel killed it for that.
};

// The other side of the protocol.
class Peer {
 public:
  virtual ~Peer() = default;

  // Sends a line, and gives each line of output to `is_reply` until it takes one. The others go to
  // the log. Calls `waiting` now and then. Throws an EngineBroke.
  virtual void Exchange(std::string_view request, double seconds,
                        const std::function<bool(const std::string&)>& is_reply,
                        const std::function<void()>& waiting) = 0;

  // The command's processes, and all that it has started.
  virtual std::set<pid_t> Descendants() const = 0;
};

// At the end of its life nothing that the command started is left, not even in another session.
// So only one may exist at a time.
class Process final : public Peer {
 public:
  // `command` is for /bin/sh.
  Process(const std::string& command, const Environment& environment, EngineLog& log,
          const HeldSignals& signals);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() override;

  void Exchange(std::string_view request, double seconds,
                const std::function<bool(const std::string&)>& is_reply,
                const std::function<void()>& waiting) override;
  std::set<pid_t> Descendants() const override;

 private:
  // Reads what is there, into `lines` or else the log, and returns how much. Closes a stream at its
  // end.
  int64_t Drain(int& stream, std::string* lines);
  bool TakeReply(const std::function<bool(const std::string&)>& is_reply);
  // Gives it a moment to exit by itself. Returns how it did, or nothing.
  std::optional<int> WaitForExit(double seconds);
  [[noreturn]] void Ended();

  EngineLog& log_;
  const HeldSignals& signals_;
  std::set<pid_t>
      earlier_children_;  // A shell may have left some, such as the reader of our output.
  pid_t pid_ = 0;
  pid_t group_ = 0;  // Only where orphans cannot be adopted, and must be found by this.
  int in_ = -1, out_ = -1, err_ = -1;
  std::string unsent_;  // The reply to an earlier request may come before a later one is sent.
  std::string unread_;
  bool responsive_ = true;
  int64_t earlier_kills_ = OutOfMemoryKills();
};

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_PROTOCOL_PROCESS_H_
