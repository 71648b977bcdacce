// 128-bit XXH3 digests: they tell contents apart and detect damage, and are not cryptographic.
#ifndef LOCKSTEP_BASE_DIGEST_H_
#define LOCKSTEP_BASE_DIGEST_H_

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "base/files.h"

struct XXH3_state_s;

namespace lockstep {

// In xxHash's canonical byte order.
using Digest = std::array<uint8_t, 16>;

class Hasher {
 public:
  Hasher();

  Hasher& Add(Bytes bytes);
  Digest Finish() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

std::string Hex(const Digest& digest);

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_DIGEST_H_
