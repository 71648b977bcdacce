// Sockets between processes of this machine. Every failure is an InputError.
#ifndef LOCKSTEP_BASE_SOCKET_H_
#define LOCKSTEP_BASE_SOCKET_H_

#include <string>
#include <utility>

#include "base/files.h"

namespace lockstep {

class Socket {
 public:
  // `path` lies in a private folder, and has at most 107 bytes.
  static Socket Listen(const Path& path);
  static Socket Connect(const Path& path);

  Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket();

  int descriptor() const { return descriptor_; }
  Socket Accept() const;
  // From now on a wait that lasts longer is a failure.
  void SetPatience(int64_t seconds) const;

  // These wait until all of it is through.
  void Write(Bytes bytes) const;
  void Read(std::span<uint8_t> bytes) const;
  // A length, and then that many bytes.
  void WriteMessage(const std::string& message) const;
  std::string ReadMessage() const;

 private:
  explicit Socket(int descriptor);

  int descriptor_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_SOCKET_H_
