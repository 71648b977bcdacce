#include "base/janitor.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <set>
#include <string>

#include "base/files.h"

namespace lockstep {
namespace {

constexpr std::array kFatalSignals = {SIGHUP,  SIGINT,  SIGQUIT, SIGABRT, SIGBUS,
                                      SIGSEGV, SIGPIPE, SIGTERM, SIGXCPU};
// The first byte of a message. The path follows, and then a zero byte.
constexpr char kAddFolder = '+';
constexpr char kForgetFolder = '-';

struct JanitorLink {
  int socket = -1;
  pid_t owner = 0;  // Forked children share the socket, but their end is not the program's.
  pid_t janitor = 0;
} janitor_link;

[[noreturn]] void KeepFolders(int socket) {
  // It must outlive a signal to the whole group, and hold no pipe that a caller waits on.
  setsid();
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (stream != socket) close(stream);
  }
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) std::signal(signal, SIG_IGN);
  std::set<std::string> folders;
  std::FILE* const messages = fdopen(socket, "r");
  char* message = nullptr;
  size_t room = 0;
  while (getdelim(&message, &room, 0, messages) > 1)
    *message == kAddFolder ? void(folders.insert(message + 1)) : void(folders.erase(message + 1));
  for (const std::string& folder : folders) {
    // An engine that is still ending may add a file meanwhile.
    std::error_code error;
    for (int attempt = 0; attempt < 3 && (attempt == 0 || error); ++attempt)
      std::filesystem::remove_all(folder, error);
  }
  _exit(0);
}

// Safe in a signal handler.
void DismissJanitor() {
  if (janitor_link.owner != getpid()) return;
  janitor_link.owner = 0;
  shutdown(janitor_link.socket, SHUT_WR);
  waitpid(janitor_link.janitor, nullptr, 0);
}

void EndBySignal(int signal) {
  DismissJanitor();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void TellJanitor(char what, const Path& folder) {
  if (janitor_link.socket < 0) return;
  const std::string message = what + folder.string();
  send(janitor_link.socket, message.data(), message.size() + 1, MSG_NOSIGNAL);
}

}  // namespace

Janitor::Janitor() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
    RefuseWithErrno("a child process", "start");
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  const pid_t pid = fork();
  if (pid < 0) RefuseWithErrno("a child process", "start");
  close(ends[pid == 0 ? 0 : 1]);
  if (pid == 0) KeepFolders(ends[1]);
  janitor_link = {ends[0], getpid(), pid};
  for (const int signal : kFatalSignals) {
    if (std::signal(signal, EndBySignal) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

Janitor::~Janitor() {
  DismissJanitor();
  close(janitor_link.socket);
  janitor_link = {};
}

void Janitor::Add(const Path& folder) { TellJanitor(kAddFolder, folder); }
void Janitor::Forget(const Path& folder) { TellJanitor(kForgetFolder, folder); }

}  // namespace lockstep
