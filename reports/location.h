// Where a result first parts from the right one.
#ifndef LOCKSTEP_REPORTS_LOCATION_H_
#define LOCKSTEP_REPORTS_LOCATION_H_

#include <cstdint>
#include <string>

namespace lockstep {

struct Location {
  // A stage as traces name it, a piece of the state, or a count such as "reused tokens".
  std::string tensor;
  int64_t position = -1;  // Each of these is -1 where it does not apply.
  int64_t layer = -1;
  int64_t row = -1;  // A compressed row. The position is then the one that completes it.
  int64_t element = -1;
  std::string got;
  std::string expected;
  std::string surroundings;  // Where the position lies in its block, its group and the ring.

  // "position 5, layer 1, window_kv".
  std::string Place() const;
  // That, and both values.
  std::string Text() const;
};

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_LOCATION_H_
