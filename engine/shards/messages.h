// What rank 0 and the other ranks say to each other. They are the same build, so this is not a
// format.
//
// An engine connects to the relay, and is told the number of ranks. In each round it then writes
// one message for each other rank, and reads a reply to each that was not empty.
#ifndef LOCKSTEP_ENGINE_SHARDS_MESSAGES_H_
#define LOCKSTEP_ENGINE_SHARDS_MESSAGES_H_

#include <array>
#include <cstring>
#include <string>

#include "base/error.h"
#include "model/checkpoint.h"

namespace lockstep {

inline constexpr const char* kRelaySocket = "socket";

// A message starts with this.
struct Order {
  enum class Kind : int64_t {
    kOpen,  // JSON follows. The reply is the back end's LinkEnd().
    kJoin,  // The link's name follows. The rank replies, and then joins.
    // The inputs follow, and the reply has the rows of its slots. With a link, both take that
    // instead, after the reply.
    kRun,
  };

  Kind kind;
  int64_t layer = 0;
  int64_t tokens = 0;
  int64_t first_slot = 0;
  int64_t end_slot = 0;

  std::string Message() const { return {reinterpret_cast<const char*>(this), sizeof(*this)}; }
};

// A reply starts with one of these. After the second comes the cause.
inline constexpr char kDone = '+';
inline constexpr char kRefused = '-';

// Tells most mix-ups of checkpoints or builds apart, without reading the weights.
std::string SignatureOf(const Checkpoint& checkpoint);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_SHARDS_MESSAGES_H_
