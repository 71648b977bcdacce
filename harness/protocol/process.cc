#include "harness/protocol/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/system.h"

namespace lockstep {
namespace {

constexpr size_t kMaxLineBytes = size_t{1} << 20;
constexpr int64_t kMaxBytesPerRequest = int64_t{256} << 20;

void CloseStream(int& stream) {
  if (stream >= 0) close(std::exchange(stream, -1));
}

std::set<pid_t> ChildrenNow() {
  std::set<pid_t> children;
  for (const auto& [parent, child] : FamilyTree()) {
    if (parent == getpid()) children.insert(child);
  }
  return children;
}

// As a subreaper this process inherits whatever the command's descendants leave behind.
void KillChildrenBut(const std::set<pid_t>& spared) {
  for (bool found = true; found;) {
    found = false;
    for (const pid_t child : ChildrenNow()) {
      if (spared.contains(child)) continue;
      kill(child, SIGKILL);
      found = waitpid(child, nullptr, 0) == child || found;
    }
  }
}

}  // namespace

Process::Process(const std::string& command, const Environment& environment, EngineLog& log,
                 const HeldSignals& signals)
    : log_(log), signals_(signals), earlier_children_(ChildrenNow()) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : environment)
    entries.push_back(fmt::format("{}={}", name, value));
  std::vector<char*> variables(entries.size() + 1);
  std::ranges::transform(entries, variables.begin(),
                         [](std::string& entry) { return entry.data(); });
  std::array<std::array<int, 2>, 3> pipes{};
  for (std::array<int, 2>& ends : pipes) {
    if (!OpenPipe(ends)) RefuseWithErrno("the engine", "start");
  }
  std::signal(SIGPIPE, SIG_IGN);
  const bool adopts = AdoptOrphans();
  pid_ = fork();
  if (pid_ == 0) {
    setsid();
    EndWithParent(SIGKILL);
    EndFirstIfMemoryRunsOut();
    for (int stream = 0; stream < 3; ++stream) dup2(pipes[stream][stream == 0 ? 0 : 1], stream);
    signals.Release();
    for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_DFL);
    execle("/bin/sh", "sh", "-c", command.c_str(), nullptr, variables.data());
    _exit(127);
  }
  for (const int theirs : {pipes[0][0], pipes[1][1], pipes[2][1]}) close(theirs);
  in_ = pipes[0][1];
  out_ = pipes[1][0];
  err_ = pipes[2][0];
  for (const int ours : {in_, out_, err_}) fcntl(ours, F_SETFL, O_NONBLOCK);
  if (pid_ < 0) RefuseWithErrno("the engine", "start");
  if (!adopts) group_ = pid_;
}

Process::~Process() {
  CloseStream(in_);
  if (responsive_ && std::uncaught_exceptions() == 0) WaitForExit(5);
  if (group_ > 0) {
    for (const pid_t pid : Descendants()) kill(pid, SIGKILL);
    kill(-group_, SIGKILL);
  }
  KillChildrenBut(earlier_children_);
  CloseStream(out_);
  CloseStream(err_);
}

std::set<pid_t> Process::Descendants() const {
  const std::multimap<pid_t, pid_t> tree = FamilyTree();
  std::set<pid_t> found;
  for (std::vector<pid_t> parents = {getpid()}; !parents.empty();) {
    auto [child, end] = tree.equal_range(parents.back());
    parents.pop_back();
    for (; child != end; ++child) {
      if (!earlier_children_.contains(child->second) && found.insert(child->second).second)
        parents.push_back(child->second);
    }
  }
  return found;
}

int64_t Process::Drain(int& stream, std::string* lines) {
  std::array<char, 1 << 16> buffer;
  const ssize_t got = stream < 0 ? 0 : read(stream, buffer.data(), buffer.size());
  if (got == 0) CloseStream(stream);
  if (got <= 0) return 0;
  const std::string_view text(buffer.data(), got);
  lines == nullptr ? log_.Add(text) : void(lines->append(text));
  return got;
}

bool Process::TakeReply(const std::function<bool(const std::string&)>& is_reply) {
  size_t start = 0;
  bool found = false;
  for (size_t end = 0; !found && (end = unread_.find('\n', start)) != std::string::npos;
       start = end + 1) {
    const std::string line = unread_.substr(start, end + 1 - start);
    found = is_reply(line);
    if (!found) log_.Add(line);
  }
  unread_.erase(0, start);
  if (!found && unread_.size() > kMaxLineBytes) {
    log_.Add(unread_);
    unread_.clear();
  }
  return found;
}

std::optional<int> Process::WaitForExit(double seconds) {
  const Stopwatch stopwatch;
  for (int status = 0; pid_ > 0;) {
    const bool ended = waitpid(pid_, &status, WNOHANG) == pid_;
    for (int reads = 0; reads < 16; ++reads) Drain(out_, nullptr), Drain(err_, nullptr);
    if (ended) {
      pid_ = 0;
      return status;
    }
    if (stopwatch.seconds() > seconds) break;
    poll(nullptr, 0, 2);
  }
  return std::nullopt;
}

void Process::Ended() {
  log_.Add(std::exchange(unread_, {}));
  const std::optional<int> status = WaitForExit(2);
  // A shell reports its command's signal so.
  const int code = status && WIFEXITED(*status) ? WEXITSTATUS(*status) : 0;
  const int signal = status && WIFSIGNALED(*status) ? WTERMSIG(*status)
                     : code > 128 && code < 160     ? code - 128
                                                    : 0;
  EngineBroke broke(EngineBroke::How::kEnded,
                    !status      ? "it closed its output"
                    : signal > 0 ? fmt::format("it crashed: {}", strsignal(signal))
                                 : fmt::format("it crashed: exit status {}", code),
                    code, signal);
  broke.out_of_memory = signal == SIGKILL && OutOfMemoryKills() > earlier_kills_;
  throw EngineBroke(broke);
}

void Process::Exchange(std::string_view request, double seconds,
                       const std::function<bool(const std::string&)>& is_reply,
                       const std::function<void()>& waiting) {
  WakingClock clock;
  responsive_ = false;
  unsent_ += request;
  for (int64_t bytes = 0; !TakeReply(is_reply);) {
    if (out_ < 0) Ended();
    if (bytes > kMaxBytesPerRequest) {
      throw EngineBroke(EngineBroke::How::kHung,
                        fmt::format("it floods its output: {} MiB, and no reply", bytes >> 20));
    }
    if (clock.Tick() > seconds) {
      log_.Add(std::exchange(unread_, {}));
      throw EngineBroke(EngineBroke::How::kHung,
                        fmt::format("it hung{}: no reply in {:.0f} s (see --timeout)",
                                    bytes > 1 << 20 ? ", and floods its output" : "", seconds));
    }
    std::array<pollfd, 3> streams = {
        {{unsent_.empty() ? -1 : in_, POLLOUT, 0}, {out_, POLLIN, 0}, {err_, POLLIN, 0}}};
    siginfo_t exit{};
    // What it started may hold its output open after its own end.
    if (poll(streams.data(), streams.size(), 100) == 0 &&
        waitid(P_PID, pid_, &exit, WEXITED | WNOHANG | WNOWAIT) == 0 && exit.si_pid != 0) {
      if (Drain(out_, &unread_) == 0) Ended();
    }
    if (signals_.Came()) throw Interrupted();
    waiting();
    if (streams[0].revents != 0) {
      const ssize_t sent = write(in_, unsent_.data(), unsent_.size());
      unsent_.erase(0, sent >= 0 ? sent : errno == EAGAIN ? 0 : unsent_.size());
    }
    bytes += Drain(err_, nullptr) + Drain(out_, &unread_);
  }
  responsive_ = true;
}

}  // namespace lockstep
