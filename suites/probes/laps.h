// Marks for an endless run of rows, on a few channels.
#ifndef LOCKSTEP_SUITES_PROBES_LAPS_H_
#define LOCKSTEP_SUITES_PROBES_LAPS_H_

#include <numeric>
#include <vector>

#include "model/random.h"

namespace lockstep {

// Each lap lights every channel once, in a new order, and laps alternate in sign. So any stretch of
// marks adds up to -1, 0 or 1 in each channel, and a row too many or too few shows as a whole unit.
class Laps {
 public:
  Laps(int64_t channels, Random random) : order_(channels), random_(random) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  // Twice the channel, plus 1 if it is negative.
  int32_t Next() {
    const int64_t size = std::ssize(order_);
    const int64_t i = count_ % size;
    std::swap(order_[i], order_[random_.Between(i, size - 1)]);
    return static_cast<int32_t>(2 * order_[i] + count_++ / size % 2);
  }

  static int64_t Channel(int32_t mark) { return mark / 2; }
  static float Sign(int32_t mark) { return mark % 2 == 0 ? 1 : -1; }

 private:
  std::vector<int64_t> order_;
  Random random_;
  int64_t count_ = 0;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_PROBES_LAPS_H_
