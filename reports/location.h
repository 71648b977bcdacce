// Where a result first parts from the right one.
#ifndef LOCKSTEP_REPORTS_LOCATION_H_
#define LOCKSTEP_REPORTS_LOCATION_H_

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

// The largest difference among the values of one position in one layer.
struct Difference {
  int64_t position;
  int64_t layer;  // -1 for the logits.
  double size;    // 0 where all bits agree.
};

struct Location {
  // A stage as traces name it, a piece of the state, or a count such as "reused tokens".
  std::string tensor;
  int64_t position = -1;  // Each of these is -1 where it does not apply.
  int64_t layer = -1;
  int64_t row = -1;  // A compressed row. The position is then the one that completes it.
  int64_t element = -1;
  std::string got{};
  std::string expected{};
  std::string surroundings{};  // Where the position lies in its block, its group and the ring.

  std::vector<Difference> differences{};  // Around the position, as far as they are known.

  // "position 5, layer 1, window_kv".
  std::string Place() const;
  // That, and both values.
  std::string Text() const;
};

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_LOCATION_H_
