#include "base/socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>

#include "base/error.h"

namespace lockstep {
namespace {

int ClosingOnExec(int descriptor) {
  if (descriptor >= 0) fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return descriptor;
}

template <typename Call>
void AtAddress(const Path& path, int descriptor, Call call, std::string_view action) {
  sockaddr_un address{AF_UNIX, {}};
  if (path.native().size() >= sizeof(address.sun_path))
    Refuse("{}: too long for a socket; give a shorter TMPDIR", path.string());
  path.native().copy(address.sun_path, path.native().size());
  if (call(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
    RefuseWithErrno(path, action);
}

template <typename Span, typename Call>
void Transfer(Span bytes, const Call& call) {
  while (!bytes.empty()) {
    const ssize_t done = call(bytes);
    if (done < 0 && errno == EINTR) continue;
    if (done < 0 && errno == EAGAIN)
      throw SystemError("another rank is silent (see DSV41_EP_TIMEOUT)");
    if (done <= 0) throw SystemError("another rank has gone");
    bytes = bytes.subspan(done);
  }
}

}  // namespace

Socket::Socket(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) RefuseWithErrno("a socket", "open");
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

Socket Socket::Listen(const Path& path) {
  Socket made(ClosingOnExec(socket(AF_UNIX, SOCK_STREAM, 0)));
  AtAddress(path, made.descriptor_, bind, "bind");
  if (listen(made.descriptor_, SOMAXCONN) != 0) RefuseWithErrno(path, "listen");
  return made;
}

Socket Socket::Connect(const Path& path) {
  Socket made(ClosingOnExec(socket(AF_UNIX, SOCK_STREAM, 0)));
  AtAddress(path, made.descriptor_, connect, "connect");
  return made;
}

Socket Socket::Accept() const {
  return Socket(ClosingOnExec(accept(descriptor_, nullptr, nullptr)));
}

void Socket::SetPatience(int64_t seconds) const {
  const timeval limit{seconds, 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(descriptor_, SOL_SOCKET, option, &limit, sizeof(limit));
}

void Socket::Write(Bytes bytes) const {
  Transfer(bytes,
           [&](Bytes rest) { return send(descriptor_, rest.data(), rest.size(), MSG_NOSIGNAL); });
}

void Socket::Read(std::span<uint8_t> bytes) const {
  Transfer(bytes,
           [&](std::span<uint8_t> rest) { return recv(descriptor_, rest.data(), rest.size(), 0); });
}

void Socket::WriteMessage(const std::string& message) const {
  Write(BytesOf(std::array{message.size()}));
  Write(BytesOf(message));
}

std::string Socket::ReadMessage() const {
  std::array<size_t, 1> size{};
  Read(WritableBytesOf(size));
  std::string message(size[0], '\0');
  Read(WritableBytesOf(message));
  return message;
}

}  // namespace lockstep
