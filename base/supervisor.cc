#include "base/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/files.h"
#include "base/memory_gauge.h"
#include "base/stopwatch.h"
#include "base/system.h"

namespace lockstep {
namespace {

enum class Message : uint64_t { kResult, kRefusal, kShortage, kEnd };

void Send(int pipe, Message kind, Bytes bytes) {
  const std::array<uint64_t, 2> header = {static_cast<uint64_t>(kind), bytes.size()};
  for (Bytes rest : {BytesOf(header), bytes}) {
    while (!rest.empty()) {
      const ssize_t written = write(pipe, rest.data(), rest.size());
      if (written < 0) _exit(1);
      rest = rest.subspan(written);
    }
  }
}

// Never returns: the rest of the stack is the parent's, with the parent's files to remove.
[[noreturn]] void Work(const Supervision& work, size_t first, int pipe,
                       Heartbeat& heartbeat) noexcept {
  try {
    for (size_t i = first; i < work.most_jobs; ++i) {
      const std::optional<std::vector<uint8_t>> result = work.job(i, heartbeat);
      if (!result) break;
      Send(pipe, Message::kResult, *result);
    }
    Send(pipe, Message::kEnd, {});
  } catch (const ResourceError& error) {
    Send(pipe, Message::kShortage, BytesOf(std::string_view(error.what())));
  } catch (const std::runtime_error& error) {
    Send(pipe, Message::kRefusal, BytesOf(std::string_view(error.what())));
  } catch (const std::bad_alloc&) {
    Send(pipe, Message::kShortage, BytesOf(std::string_view("out of memory")));
  }
  _exit(0);
}

class Child {
 public:
  Child(const Supervision& work, size_t first, const HeldSignals& signals)
      : work_(work), signals_(signals) {
    void* const shared =
        mmap(nullptr, sizeof(Heartbeat), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
    heartbeat_.reset(new (shared) Heartbeat,
                     [](Heartbeat* heartbeat) { munmap(heartbeat, sizeof(Heartbeat)); });
    std::array<int, 2> ends{};
    if (!OpenPipe(ends)) RefuseWithErrno("a child process", "start");
    std::fflush(nullptr);
    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ == 0) {
      EndWithParent(SIGKILL);
      if (getppid() != parent) _exit(1);
      Work(work, first, ends[1], *heartbeat_);
    }
    close(ends[1]);
    pipe_ = ends[0];
    if (pid_ > 0) return;
    close(pipe_);
    RefuseWithErrno("a child process", "start");
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    close(pipe_);
    if (pid_ > 0) End();
  }

  // Nothing once the jobs have run out.
  std::optional<JobOutcome> Next() {
    JobOutcome outcome;
    std::array<uint64_t, 2> header{};
    if (Receive(WritableBytesOf(header))) {
      outcome.bytes.resize(header[1]);
      const auto kind = static_cast<Message>(header[0]);
      if (kind == Message::kEnd) return std::nullopt;
      if (Receive(outcome.bytes)) {
        if (kind == Message::kResult) return outcome;
        const std::string cause(outcome.bytes.begin(), outcome.bytes.end());
        if (kind == Message::kShortage) throw ResourceError(cause);
        throw InputError(cause);
      }
    }
    const int status = End();
    outcome.hung = hung_;
    outcome.out_of_memory = !hung_ && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL &&
                            OutOfMemoryKills() > earlier_kills_;
    outcome.death =
        heartbeat_->doing() + ": " +
        (hung_ ? fmt::format("it hung: no sign of life for {:.0f} s", heartbeat_->timeout_seconds())
         : WIFSIGNALED(status) ? fmt::format("it crashed: {}", strsignal(WTERMSIG(status)))
                               : fmt::format("it crashed: exit status {}", WEXITSTATUS(status)));
    return outcome;
  }

 private:
  // False if the child died or hung first.
  bool Receive(std::span<uint8_t> bytes) {
    WakingClock silence;
    for (int64_t beats = 0; !bytes.empty();) {
      pollfd ready{pipe_, POLLIN, 0};
      const bool readable = poll(&ready, 1, 100) > 0;
      if (signals_.Came()) throw Interrupted();
      if (work_.waiting) work_.waiting(heartbeat_->doing());
      if (std::exchange(beats, heartbeat_->beats()) != heartbeat_->beats()) silence = {};
      hung_ = !readable && silence.Tick() > heartbeat_->timeout_seconds();
      const ssize_t got = readable ? read(pipe_, bytes.data(), bytes.size()) : 0;
      if (hung_ || (readable && got <= 0)) return false;
      bytes = bytes.subspan(got);
    }
    return true;
  }

  int End() {
    int status = 0;
    kill(pid_, SIGKILL);
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
  }

  const Supervision& work_;
  const HeldSignals& signals_;
  std::shared_ptr<Heartbeat> heartbeat_;
  pid_t pid_ = 0;
  int pipe_ = -1;
  bool hung_ = false;
  int64_t earlier_kills_ = OutOfMemoryKills();
};

}  // namespace

void Heartbeat::Beat(const std::string& doing) {
  ++beats_;
  for (size_t i = 0; i < doing_.size(); ++i) {
    doing_[i].store(i < doing.size() ? doing[i] : '\0', std::memory_order_relaxed);
  }
}

std::string Heartbeat::doing() const {
  const std::string text(doing_.begin(), doing_.end());
  return text.substr(0, text.find('\0'));
}

void Supervise(const Supervision& work) {
  const HeldSignals signals;
  std::optional<Child> child;
  for (size_t i = 0; i < work.most_jobs; ++i) {
    if (!child) child.emplace(work, i, signals);
    const std::optional<JobOutcome> outcome = child->Next();
    if (!outcome || !work.done(i, *outcome)) return;
    if (!outcome->death.empty()) child.reset();
  }
}

}  // namespace lockstep
