// Shows a pass's buffers to its segments' taps. It only downloads, so it cannot change a result.

#ifndef LOCKSTEP_ENGINE_WATCHER_H_
#define LOCKSTEP_ENGINE_WATCHER_H_

#include <vector>

#include "engine/forward.h"

namespace lockstep {

// Without a tap, does nothing.
class Watcher {
 public:
  Watcher(const Pass& pass, int64_t layer) : pass_(pass), layer_(layer) {}

  // `rows` belong to the last tokens of the pass.
  template <typename T>
  void See(Stage stage, Rows<T> rows) const {
    for (auto segment = pass_.segments.rbegin(); rows.count > 0; ++segment) {
      const int64_t count = std::min(rows.count, segment->plan.length);
      See(*segment, stage, rows.Last(count));
      rows.count -= count;
    }
  }

  // `rows` belong to the last tokens of the segment.
  template <typename T>
  void See(const Segment& segment, Stage stage, const Rows<T>& rows) const {
    if (segment.tap == nullptr) return;
    std::vector<T> values(rows.width);
    const int64_t first = segment.plan.start + segment.plan.length - rows.count;
    for (int64_t i = 0; i < rows.count; ++i) {
      pass_.backend.Download(rows[i], WritableBytesOf(values));
      segment.tap->See({stage, layer_, first + i}, values);
    }
  }

  // Row i of `packed` is compressed row numbers[i], unless that is negative.
  void SeePacked(const Segment& segment, Stage stage, Quantiser quantiser, int64_t width,
                 const op::PackedIn& packed, const std::vector<int32_t>& numbers) const {
    if (segment.tap == nullptr) return;
    std::vector<uint8_t> bytes(packed.width);
    std::vector<float> values(width);
    for (int64_t i = 0; i < packed.count; ++i) {
      if (numbers[i] < 0) continue;
      pass_.backend.Download(packed[i], bytes);
      UnpackRow(quantiser, bytes.data(), values);
      segment.tap->See({stage, layer_, numbers[i]}, values);
    }
  }

 private:
  const Pass& pass_;
  int64_t layer_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_WATCHER_H_
